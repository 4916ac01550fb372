"""The settings in a checkpoint that shape the network, checked before anything is built."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from vaeaudit.adapters.nvae.cells import OPERATIONS
from vaeaudit.adapters.nvae.datasets import DATASETS, Dataset
from vaeaudit.common.validation import suggestion, validated
from vaeaudit.errors import InputError

#: Most cells and flow steps in a network. The largest published one has 220.
MAX_CELLS = 4096
MAX_GROUPS = 512
MAX_WIDTH = 4096

#: The kinds of cell in each part of the network.
ROLES = {
    "pre": ("normal_pre", "down_pre"),
    "enc": ("normal_enc", "down_enc"),
    "dec": ("normal_dec", "up_dec"),
    "post": ("normal_post", "up_post"),
}

_SWISH, _DILATED = "res_bnswish", "res_bnswish5"
_WIDE, _NARROW = ["mconv_e6k5g0"], ["mconv_e3k5g0"]
#: Operations of the parts in the order of ROLES, for checkpoints that store only a name.
ARCHITECTURES = {
    "res_mbconv": [[_SWISH, _SWISH]] * 2 + [_WIDE, _NARROW],
    "res53_mbconv": [[_DILATED, _SWISH]] * 2 + [_WIDE, _NARROW],
    "res35_mbconv": [[_SWISH, _DILATED]] * 2 + [_WIDE, _NARROW],
    "res55_mbconv": [[_DILATED, _DILATED]] * 2 + [_WIDE, _NARROW],
    **{name: [[name, name]] * 4 for name in ("res_elu", "res_bnelu", _SWISH)},
    "mbconv_sep": [_NARROW, _WIDE, _WIDE, _NARROW],
    "mbconv_sep11": [_NARROW, ["mconv_e6k11g0"], ["mconv_e6k11g0"], _NARROW],
    "mbconv_den": [["mconv_e3k5g8"], _WIDE, _WIDE, ["mconv_e3k5g8"]],
    "mbconv_res": [_NARROW, _WIDE, [_SWISH, _SWISH], [_SWISH, _SWISH]],
}

Count = Annotated[int, Field(ge=0, le=MAX_CELLS)]
Groups = Annotated[int, Field(ge=1, le=MAX_GROUPS)]
Halvings = Annotated[int, Field(ge=0, le=8)]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]


class Config(BaseModel, frozen=True):
    """The fields have the names that they have in a checkpoint's `args`."""

    dataset: str
    #: Cell role -> names of its operations.
    arch_instance: dict[str, list[str]]
    num_latent_scales: Annotated[int, Field(ge=1, le=9)]
    num_groups_per_scale: Groups
    ada_groups: bool = False
    min_groups_per_scale: Groups = 1
    num_latent_per_group: Width
    num_channels_enc: Width
    num_channels_dec: Width
    num_preprocess_blocks: Halvings
    num_postprocess_blocks: Halvings
    num_preprocess_cells: Annotated[Count, Field(ge=1)]
    num_postprocess_cells: Annotated[Count, Field(ge=1)]
    num_cell_per_cond_enc: Count
    num_cell_per_cond_dec: Count
    num_nf: Count
    use_se: bool
    res_dist: bool
    num_mixture_dec: Width = 10
    num_x_bits: Annotated[int, Field(ge=1, le=8)]

    @property
    def data(self) -> Dataset:
        return DATASETS[self.dataset]

    @property
    def groups_per_scale(self) -> list[int]:
        """Return the number of groups at each scale, finest first."""
        counts = [self.num_groups_per_scale]
        while len(counts) < self.num_latent_scales:
            halved = max(self.min_groups_per_scale, counts[-1] // 2)
            counts.append(halved if self.ada_groups else counts[-1])
        return counts

    @property
    def scales(self) -> list[int]:
        """Return the scale of each group, top group first. Scale 0 is the finest."""
        counts = enumerate(self.groups_per_scale)
        return [scale for scale, count in counts for _ in range(count)][::-1]

    def shrinkage(self, scale: int) -> int:
        """Return by how much `scale` is smaller than the image, and wider than the base width."""
        return 1 << (self.num_preprocess_blocks + scale)

    def side(self, scale: int) -> int:
        return self.data.padded_side // self.shrinkage(scale)

    @model_validator(mode="after")
    def _is_buildable(self) -> Self:
        if self.dataset not in DATASETS:
            raise ValueError(
                f"The dataset {self.dataset!r} is unknown. {suggestion(self.dataset, DATASETS)}"
            )
        self._require_known_cells()
        self._require_possible_sizes()
        return self

    def _require_known_cells(self) -> None:
        for role in (role for roles in ROLES.values() for role in roles):
            names = self.arch_instance.get(role, [])
            if len(names) not in (1, 2):
                raise ValueError(f"The cell {role} has {len(names)} operations, not one or two.")
            if unknown := [name for name in names if name not in OPERATIONS]:
                raise ValueError(
                    f"The cell {role} uses the unknown operation {unknown[0]!r}. The known ones "
                    f"are {', '.join(OPERATIONS)}."
                )

    def _require_possible_sizes(self) -> None:
        if self.num_postprocess_blocks != self.num_preprocess_blocks:
            raise ValueError(
                "num_postprocess_blocks differs from num_preprocess_blocks, so the model's output "
                "would not have the size of its input."
            )
        if not self.side(self.num_latent_scales - 1):
            raise ValueError(
                "num_latent_scales and num_preprocess_blocks halve the image to under one pixel."
            )
        groups = sum(self.groups_per_scale)
        if groups == 1 and self.num_channels_enc != self.num_channels_dec:
            raise ValueError("A model of one group needs num_channels_enc = num_channels_dec.")
        per_group = self.num_cell_per_cond_enc + self.num_cell_per_cond_dec + self.num_nf
        per_block = self.num_preprocess_cells + self.num_postprocess_cells
        cells = groups * per_group + self.num_preprocess_blocks * per_block
        if groups > MAX_GROUPS or cells > MAX_CELLS:
            raise ValueError(
                f"They describe {groups:,} groups and {cells:,} cells, over the limits of "
                f"{MAX_GROUPS} and {MAX_CELLS:,}."
            )


def config_in(checkpoint: Mapping[str, Any], source: str) -> Config:
    """Return the settings of a checkpoint that was read from `source`."""
    stored = checkpoint.get("args")
    args = stored if isinstance(stored, Mapping) else getattr(stored, "__dict__", {})
    required = (name for name, field in Config.model_fields.items() if field.is_required())
    if missing := [name for name in required if name not in args]:
        raise InputError(
            f"{source} lacks {f'args.{missing[0]}' if args else 'args'}, which the network is "
            "built from. Use the whole checkpoint, as NVAE's training code wrote it."
        )
    try:
        cells = checkpoint.get("arch_instance")
        if not isinstance(cells, Mapping):
            cells = _cells_of(str(args["arch_instance"]))
        return validated(Config, {**args, "arch_instance": cells})
    except InputError as error:
        raise InputError(
            f"The settings stored in {source} cannot be used. {error} The nvae adapter reads "
            "checkpoints of the unchanged official code; other models need their own adapter."
        ) from None


def _cells_of(architecture: str) -> dict[str, list[str]]:
    if architecture not in ARCHITECTURES:
        raise InputError(
            f"The architecture {architecture!r} is unknown. The known ones are "
            f"{', '.join(ARCHITECTURES)}."
        )
    parts = zip(ROLES.values(), ARCHITECTURES[architecture], strict=True)
    return {role: operations for roles, operations in parts for role in roles}
