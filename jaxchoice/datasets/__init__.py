"""Data sets that ship with jaxchoice."""

from pathlib import Path

import pandas as pd


def travel_mode() -> pd.DataFrame:
    """210 trips between Sydney, Canberra and Melbourne, with one row per trip and mode.

    - ``trip``: the choice situation, 1 to 210
    - ``mode``: air, train, bus or car
    - ``chosen``: 1 for the mode that was taken
    - ``cost``: in-vehicle cost, in dollars
    - ``time``: in-vehicle time, in minutes
    - ``wait``: time at the terminal, in minutes (0 for car)
    - ``gcost``: generalised cost, in dollars
    - ``income``: household income, in thousands of dollars
    - ``party``: the number of people travelling together

    The survey is from Greene and Hensher (1997) and is in the public domain. This copy is
    statsmodels' ``modechoice``, with the columns renamed.
    """
    return pd.read_csv(Path(__file__).with_name("travel_mode.csv"))


def us_macro() -> pd.DataFrame:
    """The United States by quarter, from 1959 to 2009.

    - ``year``, ``quarter``: when
    - ``consumption``: real personal consumption, in billions of chained 2005 dollars
    - ``income``: real disposable income, likewise
    - ``population``: in millions
    - ``cpi``: the consumer price index at the end of the quarter
    - ``interest``: the 3-month Treasury bill rate, in per cent a year

    The series are from FRED, Federal Reserve Bank of St. Louis, and are in the public domain.
    This copy is part of statsmodels' ``macrodata``, compiled by Skipper Seabold.
    """
    return pd.read_csv(Path(__file__).with_name("us_macro.csv"))
