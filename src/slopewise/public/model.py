"""The model that users hold."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.inference.coefficients import coefficient_table
from slopewise.model import FittedModel
from slopewise.public.documents import Exportable
from slopewise.public.estimates import Estimates
from slopewise.runtime.forks import fork_guarded
from slopewise.sources.output import PathLike
from slopewise.translations import MODEL_WORDS, advice_for

if TYPE_CHECKING:
    from slopewise.present.layout import TextTable


class Model(FittedModel, Exportable):
    """A fitted model, from `fit` or one of the `from_` functions. It is immutable, and it pickles.

    Attributes:
        formula: The formula, as text.
        notes: What a reader should know about the fit.
        imputations: For imputed data, the model of each imputation.
    """

    @fork_guarded
    @checks_keywords
    def coefficients(
        self, exponentiate: bool = False, *, conf_level: float = 0.95, limits: str | None = None
    ) -> Estimates:
        """The coefficient table.

        Args:
            exponentiate: Give odds or rate ratios; ancillary parameters stay as they are.
            conf_level: Of the limits.
            limits: `"wald"`, or `"profile"` for limits and p-values from the profile likelihood, which are finite on
                one side for a separated level. By default `"profile"` for Firth's logit, and else `"wald"`.

        Example:
            >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
            >>> odds_ratios = model.coefficients(exponentiate=True, limits="profile")
        """
        return Estimates.of_record(coefficient_table(self, exponentiate, conf_level, limits))

    @fork_guarded
    @checks_keywords
    def group_effects(self, group: str | None = None, *, conf_level: float = 0.95) -> Estimates:
        """The random effects of each group, on the link scale, with `group`, `level` and `term`. `plot()` ranks them.

        Args:
            group: One grouping, such as `"school"` or `"school:class"`. By default all.
            conf_level: Of the limits.

        Example:
            >>> model = sw.fit("body_mass_g ~ flipper_length_mm + (1 | species:sex)", "example:penguins", "linear")
            >>> figure = model.group_effects().plot()
        """
        if not self.predictor.groupings:
            raise SlopewiseError(
                "group_effects() is for random effects, and this model has none. Add a term such as (1 | group), or "
                "use sw.avg_predictions(model, by=...)."
            )
        from slopewise.inference.group_effects import group_table

        return Estimates.of_record(group_table(self, group, conf_level))

    def summary(self) -> str:
        """The coefficients under the fit statistics, as the model prints."""
        from slopewise.present.numerals import Text

        return Text(repr(self))

    @fork_guarded
    @checks_keywords
    def save(self, path: PathLike) -> None:
        """Write the model as JSON, with no rows and no code, for `sw.load` in this or any later release.

        The file does hold the names of levels, each variable's range and mean, and any groups' effects.

        Example:
            >>> sw.fit("sex ~ body_mass_g + species", "example:penguins").save("model.json")
        """
        from slopewise.saved.writing import save

        save(self, path)

    def predict(self, *rows: object, **options: object) -> NoReturn:
        """Predictions come with their errors from `sw.predictions(model, newdata=rows)`, as this says if called."""
        raise SlopewiseError(
            "Predictions are a question here. Call sw.predictions(model), or sw.predictions(model, newdata=rows); "
            "add ['estimate'] for the numbers alone."
        )

    if not TYPE_CHECKING:  # a type checker would take every name for an attribute

        def __getattr__(self, name: str) -> object:
            if name.startswith("_") or (advice := advice_for(name, MODEL_WORDS)) is None:
                return object.__getattribute__(self, name)
            raise AttributeError(f"A slopewise model has no {name}. {advice}")

    def _layout(self, digits: int) -> "TextTable":
        from slopewise.present import model_table

        return model_table.for_document(self, digits)

    @property
    def _inputs(self) -> tuple[Path, ...]:
        return self.sample.rows.source.paths if self.sample else ()

    def __repr__(self) -> str:
        from slopewise.present import model_table

        return model_table.text(self)

    def _repr_html_(self) -> str:
        from slopewise.present import model_table

        return model_table.html(self)
