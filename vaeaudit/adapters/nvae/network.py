"""The two towers, arranged by latent group, and where each layer lies in a checkpoint."""

from collections.abc import Iterator
from itertools import count

from torch import Tensor, nn

from vaeaudit.adapters.nvae.cells import Cell
from vaeaudit.adapters.nvae.config import Config
from vaeaudit.adapters.nvae.flows import flow_steps
from vaeaudit.adapters.nvae.layers import Conv, Head, Start
from vaeaudit.adapters.nvae.likelihoods import output_channels


class Network(nn.Module):
    """The layers of an NVAE. Lists have an entry for each group, top group first.

    `taps` and `priors` start at the second group, since the top one has neither.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self._build_encoder()
        self._build_samplers()
        self._build_decoder()
        self._build_output()

    def features(self, x: Tensor) -> list[Tensor]:
        """Return the encoder's stream at each group, for padded images in [0, 1]."""
        stream = 2 * x - 1
        features = []
        for stage in reversed(self.stages):
            stream = stage(stream)
            features.append(stream)
        return features[::-1]

    def _build_encoder(self) -> None:
        config = self.config
        width = config.num_channels_enc
        stage = nn.Sequential(Conv("stem", config.data.channels, width, 3))
        keys = _keys("pre_process")
        for _ in range(config.num_preprocess_blocks):
            stage += self._cells(keys, "normal_pre", width, config.num_preprocess_cells - 1)
            stage.append(self._cell(keys, "down_pre", width, 2 * width))
            width *= 2

        #: The layers between a group's feature and that of the group below it.
        self.stages = nn.ModuleList()
        self.taps = nn.ModuleList()
        keys = _keys("enc_tower")
        scales = config.scales
        for group in reversed(range(len(scales))):
            if len(scales) > 1:
                stage += self._cells(keys, "normal_enc", width, config.num_cell_per_cond_enc)
            self.stages.insert(0, stage)
            if group:
                tap = Conv(f"{next(keys)}.conv", self._decoder_width(scales[group]), width)
                self.taps.insert(0, tap)
                stage = nn.Sequential()
                if scales[group - 1] != scales[group]:
                    stage.append(self._cell(keys, "down_enc", width, 2 * width))
                    width *= 2
        stage.extend([nn.ELU(), Conv("enc0.1", width, width), nn.ELU()])

    def _build_samplers(self) -> None:
        config = self.config
        latents, steps = config.num_latent_per_group, config.num_nf
        self.posteriors = nn.ModuleList()
        self.priors = nn.ModuleList()
        self.flows = nn.ModuleList()
        for group, scale in enumerate(config.scales):
            width = config.num_channels_enc * config.shrinkage(scale)
            self.posteriors.append(Head(f"enc_sampler.{group}", width, 2 * latents, 3))
            self.flows.append(flow_steps(range(group * steps, (group + 1) * steps), latents))
            if group:
                head = Head(f"dec_sampler.{group - 1}.1", self._decoder_width(scale), 2 * latents)
                self.priors.append(nn.Sequential(nn.ELU(), head))

    def _build_decoder(self) -> None:
        config = self.config
        latents, scales = config.num_latent_per_group, config.scales
        width = self._decoder_width(scales[0])
        self.start = Start(width, config.side(scales[0]))
        #: A group's merge, and the cells between it and the next group.
        self.descents = nn.ModuleList()
        if len(scales) == 1:
            self.descents.append(nn.Sequential(Conv("stem_decoder", latents, width)))
            return
        keys = _keys("dec_tower")
        for scale, below in zip(scales, [*scales[1:], None], strict=True):
            descent = nn.Sequential(Conv(f"{next(keys)}.conv", width + latents, width))
            if below is not None:
                if below != scale:
                    descent.append(self._cell(keys, "up_dec", width, width // 2))
                    width //= 2
                descent += self._cells(keys, "normal_dec", width, config.num_cell_per_cond_dec)
            self.descents.append(descent)

    def _build_output(self) -> None:
        config = self.config
        width = self._decoder_width(0)
        self.output = nn.Sequential()
        keys = _keys("post_process")
        for _ in range(config.num_postprocess_blocks):
            self.output.append(self._cell(keys, "up_post", width, width // 2))
            width //= 2
            self.output += self._cells(keys, "normal_post", width, config.num_postprocess_cells - 1)
        logits = Head("image_conditional.1", width, output_channels(config), 3)
        self.output.extend([nn.ELU(), logits])

    def _decoder_width(self, scale: int) -> int:
        return self.config.num_channels_dec * self.config.shrinkage(scale)

    def _cell(self, keys: Iterator[str], role: str, inputs: int, outputs: int) -> Cell:
        operations = self.config.arch_instance[role]
        return Cell(next(keys), operations, inputs, outputs, excite=self.config.use_se)

    def _cells(self, keys: Iterator[str], role: str, width: int, cells: int) -> nn.Sequential:
        return nn.Sequential(*(self._cell(keys, role, width, width) for _ in range(cells)))


def _keys(prefix: str) -> Iterator[str]:
    return (f"{prefix}.{index}" for index in count())
