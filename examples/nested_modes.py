"""If the train got dearer, who would gain? The nested logit and the logit disagree."""

import pandas as pd

import jaxchoice as jc

frame = jc.datasets.travel_mode()
layout = {"situation": "trip", "alternative": "mode"}
trips = jc.ChoiceData.from_long(frame, choice="chosen", **layout)

formula = "gcost + wait | income"
plain = jc.ConditionalLogit(formula, base="car").fit(trips)
nested = jc.NestedLogit(formula, base="car", nests={"ground": ["bus", "car", "train"]}).fit(trips)
print(nested.summary(), end="\n\n")

dearer = frame.assign(gcost=frame.gcost + 50 * (frame["mode"] == "train"))
after = jc.ChoiceData.from_long(dearer, **layout)
fits = {"logit": plain, "nested logit": nested}
changes = {name: (fit.predict(after) - fit.predict()).mean() for name, fit in fits.items()}
print("Change in shares if the train cost $50 more", pd.DataFrame(changes).round(3), sep="\n")
