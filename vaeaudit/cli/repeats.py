"""What it means to give an option twice."""

from typing import Any

from typer import BadParameter
from typer.core import TyperCommand

#: Options that take values between commas. Given again, they add up.
LISTS = {"attack", "radius", "k_a", "ignore", "frozen", "bounds", "normal_label", "metric", "x"}
#: Options of which the last would silently leave an earlier one's inputs or rules untested.
ONCE = {"model", "data", "anomalies", "test", "policy", "baseline", "config"}


class Command(TyperCommand):
    def make_parser(self, ctx: Any) -> Any:
        options = [option for option in self.params if option.name in LISTS | ONCE]
        for option in options:
            option.multiple = True
        parser = super().make_parser(ctx)
        for option in options:
            option.multiple = False
        parse = parser.parse_args

        def merged(args: list[str]) -> Any:
            values, *rest = parse(args)
            for option in options:
                if isinstance(given := values.get(option.name or ""), list):
                    if option.name in ONCE and len(set(given)) > 1:
                        raise BadParameter(f"--{option.name} is given twice. Keep one.", ctx)
                    values[str(option.name)] = given[0] if option.name in ONCE else ",".join(given)
            return values, *rest

        parser.parse_args = merged  # type: ignore[method-assign]
        return parser
