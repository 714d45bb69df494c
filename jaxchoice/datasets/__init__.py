"""Data sets that ship with jaxchoice."""

from pathlib import Path

import pandas as pd


def travel_mode() -> pd.DataFrame:
    """210 trips between Sydney, Canberra and Melbourne, with one row per trip and mode.

    ======== =====================================================
    trip     the choice situation, 1 to 210
    mode     air, train, bus or car
    chosen   1 for the mode that was taken
    cost     in-vehicle cost, in dollars
    time     in-vehicle time, in minutes
    wait     time at the terminal, in minutes (0 for car)
    gcost    generalised cost, in dollars
    income   household income, in thousands of dollars
    party    the number of people travelling together
    ======== =====================================================

    The survey is from Greene and Hensher (1997) and is in the public domain. This copy is
    statsmodels' ``modechoice``, with the columns renamed.
    """
    return pd.read_csv(Path(__file__).with_name("travel_mode.csv"))
