"""The layers of TI's TIDL."""
