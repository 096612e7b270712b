"""Whatever is passed as a model, as a `Model`."""

from slopewise.errors import SlopewiseError
from slopewise.public.model import Model


def as_model(model: object) -> Model:
    if isinstance(model, Model):
        return model
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "statsmodels" in libraries:
        from slopewise.builders.statsmodels.adapter import from_statsmodels

        return from_statsmodels(model)
    if "sklearn" in libraries or hasattr(model, "predict"):
        remedy = "Pass sw.from_sklearn(estimator, X, y)"
    elif callable(model):
        remedy = "Pass sw.from_function(predict, data)"
    else:
        remedy = "Pass a model from sw.fit or statsmodels"
    raise SlopewiseError(f"A {type(model).__name__} is not a model that slopewise can question as it is. {remedy}.")
