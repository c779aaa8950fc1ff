"""One driver for every simulated task: seeds, time limits, autoreset, ``info`` and render modes."""
