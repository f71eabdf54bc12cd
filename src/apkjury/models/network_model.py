"""The MLP, the deep belief network and the linear SVM as a `Model`: a network behind a scaling."""

from dataclasses import dataclass
from typing import ClassVar, Self

import msgspec
import numpy as np

from apkjury.arrays import Floats, Sparse, by_blocks
from apkjury.models.base import Fitted, Model, ModelState, TrainingData
from apkjury.models.network import Activation, Network, Scaling, parameter_count
from apkjury.models.recipes import NetworkOptions, Recipe, recipe_for
from apkjury.progress import Progress
from apkjury.results.training import SettingValue

DESCRIPTIONS = {"mlp": "neural network", "dbn": "deep belief network", "svm": "linear SVM"}
DENSE_FROM = 0.1  # the density at which a dense product is the quicker


class _Config(msgspec.Struct, omit_defaults=True):
    sizes: tuple[int, ...]
    activation: Activation
    ceiling: float
    logarithmic: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class NetworkModel(Model):
    """Scales rows, and passes them through a network."""

    scaling: Scaling
    network: Network

    kind: ClassVar[str] = "network"
    names: ClassVar[tuple[str, ...]] = tuple(DESCRIPTIONS)
    streams: ClassVar[bool] = True

    def __repr__(self) -> str:
        return f"<NetworkModel: layers of {', '.join(map(str, self.network.sizes))}>"

    @classmethod
    def check(cls, settings: NetworkOptions) -> None:
        recipe_for(settings)

    @classmethod
    def fit(cls, data: TrainingData, settings: NetworkOptions, progress: Progress) -> Fitted:
        recipe = recipe_for(settings).fitted_to(data.labelled)
        return cls.trained(data, recipe, settings.seed, progress).fitted_by(settings.model, recipe)

    @classmethod
    def trained(cls, data: TrainingData, recipe: Recipe, seed: int, progress: Progress) -> Self:
        from apkjury.models.fitting import fit_network  # imports Numba

        ranges = data.low, data.high, data.prevalence
        scaling = Scaling.of(*ranges, shrink=recipe.shrink, logarithmic=recipe.logarithmic)
        return cls(scaling, fit_network(data.values, data.labels, recipe, seed, progress, scaling))

    def fitted_by(self, name: str, recipe: Recipe) -> Fitted:
        """This model, with what its card says of the recipe that trained it."""
        used: dict[str, SettingValue] = {"hidden": recipe.hidden, "epochs": recipe.epochs}
        used |= {
            field: getattr(recipe.optimizer, field)
            for field in ("rate", "batch", "optimizer", "momentum")
        }
        return Fitted(self, DESCRIPTIONS[name], used)

    def score(self, rows: Floats | Sparse) -> Floats:
        return self.network.logits(self._inputs(rows))

    def score_table(self, rows: Sparse) -> Floats:
        from apkjury.models.trainer import logits  # imports Numba

        return by_blocks(lambda block: logits(self.network, self.scaling.apply(block)), rows)

    def explain(self, rows: Floats | Sparse) -> tuple[Floats, Floats]:
        """By DeepLIFT's rescale rule, against inputs that are all 0."""
        inputs, slopes = self._inputs(rows), list[Floats]()
        logits = self.network.precise_logits(inputs, slopes)
        *layers, last = self.network.precise_layers
        effects = last[:-1].T
        for layer, slope in zip(layers[::-1], slopes[::-1], strict=True):
            effects = np.multiply(slope, effects, out=slope) @ layer[:-1].T
        dense = inputs if isinstance(inputs, np.ndarray) else inputs.toarray()
        return logits.astype(np.float32), dense * effects

    def state(self) -> ModelState:
        network, scaling = self.network, self.scaling
        arrays = {"parameters": network.parameters, "low": scaling.low, "high": scaling.high}
        config = _Config(network.sizes, network.activation, scaling.ceiling, scaling.logarithmic)
        return ModelState(
            {name: np.asarray(array, np.float32) for name, array in arrays.items()},
            msgspec.to_builtins(config),
            format_version=2 if scaling.logarithmic else 1,
        )

    @classmethod
    def restore(cls, state: ModelState, features: int) -> Self:
        config = msgspec.convert(state.config, _Config)
        parameters, low, high = (state.arrays[name] for name in ("parameters", "low", "high"))
        fits = (
            len(config.sizes) >= 2
            and (config.sizes[0], config.sizes[-1]) == (features, 1)
            and min(config.sizes) >= 1
            and parameters.shape == (parameter_count(config.sizes),)
            and parameters.dtype == np.float32
            and low.shape == high.shape == (features,)
            and 0 < config.ceiling <= 1
        )
        if not fits:
            raise ValueError("the parts of its network do not fit together")
        network = Network(config.sizes, parameters, config.activation)
        return cls(Scaling(low, high, config.ceiling, config.logarithmic), network)

    def _inputs(self, rows: Floats | Sparse) -> Floats | Sparse:
        inputs = self.scaling.apply(rows)
        if not isinstance(inputs, np.ndarray) and inputs.nnz > DENSE_FROM * np.prod(inputs.shape):
            return inputs.toarray()
        return inputs
