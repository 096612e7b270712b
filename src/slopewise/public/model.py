"""The model that users hold."""

from slopewise.errors import checks_keywords
from slopewise.inference.coefficients import coefficient_table
from slopewise.model import FittedModel
from slopewise.public.estimates import Estimates
from slopewise.runtime.forks import fork_guarded


class Model(FittedModel):
    """A fitted model, from `fit` or one of the `from_` functions. It is immutable, and it pickles.

    Attributes:
        formula: The formula, as text.
        notes: What a reader should know about the fit.
    """

    @fork_guarded
    @checks_keywords
    def coefficients(self, exponentiate: bool = False, *, conf_level: float = 0.95) -> Estimates:
        """The coefficient table. With `exponentiate`, odds or rate ratios; ancillary parameters stay as they are."""
        return Estimates.of_record(coefficient_table(self, exponentiate, conf_level))

    def __repr__(self) -> str:
        from slopewise.present import model_table

        return model_table.text(self)

    def _repr_html_(self) -> str:
        from slopewise.present import model_table

        return model_table.html(self)
