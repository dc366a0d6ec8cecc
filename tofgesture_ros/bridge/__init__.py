"""Wire formats, serial links and frame sets, and the calculations of `tofgesture doctor`."""
