"""The type of an array, and the key of axes in which every shape is stated.

| Axis | Runs over |
|---|---|
| rows | The rows of a block |
| columns | The columns of one equation's design matrix |
| slots | Those columns and two more: one for reference levels, always 0, and one for offsets |
| predictors | Linear predictors: of one equation or, where it says `all predictors`, of every equation in turn |
| parameters | Every coefficient of the model, equation by equation |
| outcomes | What is predicted for a row: one number, or a probability for each level or count |
| scenarios | The settings of the variables under which rows are predicted |
| segments | The runs of one group in a block that is sorted by group |
| groups | The groups that are averaged apart |
| averages | The averaged predictions of a question, before they are combined |
| outputs | The combinations of those, such as the contrasts of a factor |
| estimates | The rows of a result |
| draws | Simulated or bootstrapped parameters |
| directions | Changes of the parameters, along which derivatives are taken |
| clusters | The units that were sampled independently |

`rows|1` is an axis that may have length 1 and broadcast, and `...` is any further axes.
"""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
