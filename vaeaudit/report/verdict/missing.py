"""What stands in the JUnit and Markdown files of a command that has reached no verdict."""

from vaeaudit.common.text import printable
from vaeaudit.report.render.markdown import code_span
from vaeaudit.report.verdict.junit import error_xml


def no_verdict_junit(cause: str) -> str:
    return error_xml(f"vaeaudit has reached no verdict. {_one_line(cause)}")


def no_verdict_markdown(cause: str) -> str:
    return f"## ⚠️ No verdict\n\nvaeaudit has reached none: {code_span(_one_line(cause))}\n"


def _one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))
