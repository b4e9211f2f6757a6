"""How a kind of codec is described to the registry."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from csilink.arrays import DOMAINS, Axes, Shape
from csilink.codecs.base import Codec
from csilink.codecs.bundle import Bundle
from csilink.errors import ModelError
from csilink.spec import Options
from csilink.training.extras import require_torch

if TYPE_CHECKING:
    from csilink.training.request import TrainingRequest

type TrainingHook = Callable[[TrainingRequest], Bundle]


@dataclass(frozen=True)
class Request:
    """What a codec is built from.

    Attributes:
        options: An instance of the family's `options`.
        shape: Shape of the matrix or tensor to code.
        axes: One of the family's `axes`.
        bundle: The model, or None unless the family has `models`.
        auto_rank: Whether each report carries its rank; see `Codec.auto_rank`.
    """

    options: Any
    shape: Shape
    axes: Axes
    bundle: Any
    auto_rank: bool = False


@dataclass(frozen=True)
class Family:
    """A named kind of codec. An entry point in the group `csilink.codecs` names one of these.

    Attributes:
        summary: One line for `csilink codecs`.
        build: Makes a codec.
        options: The options of its spec.
        axes: The axes that it codes.
        models: The default model for each of `axes`. A family without it has no weights.
        bitstream_version: Increases whenever the same payload and weights decode differently.
        migrate_bundle: Converts a model of an earlier bitstream version to the current one.
        train: What `csilink train` calls. As "module:function", it is imported only then, so that
            coding does not import what training needs.
        start_family: The family whose models `--from` names, if that is another one.
    """

    summary: str
    build: Callable[[Request], Codec[Any]]
    options: type[Options] = Options
    axes: Sequence[Axes] = DOMAINS
    models: Mapping[Axes, str] | None = None
    bitstream_version: int = 1
    migrate_bundle: Callable[[Bundle], Bundle] | None = None
    train: TrainingHook | str | None = None
    start_family: str | None = None

    def load_training_hook(self) -> TrainingHook:
        """Return `train`, which must not be None, and import it if it is given by name."""
        if callable(self.train):
            return self.train
        try:
            return cast(TrainingHook, resolve_name(str(self.train)))
        except ModuleNotFoundError as error:
            if error.name == "torch":
                require_torch()
            raise

    def upgrade_bundle(self, bundle: Bundle) -> Bundle:
        """Return `bundle` for this family's bitstream version, or raise `ModelError`."""
        if bundle.bitstream_version < self.bitstream_version and self.migrate_bundle:
            return self.migrate_bundle(bundle)
        if bundle.bitstream_version != self.bitstream_version:
            raise ModelError(
                f"the {bundle.family} model has bitstream version {bundle.bitstream_version}, but "
                f"the installed codec has version {self.bitstream_version}; upgrade the older one"
            )
        return bundle
