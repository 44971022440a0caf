"""What a program's events did, and what that says about the program.

recorder  gathers the facts from the kernel while a program runs
findings  judges them
model     the result, which is also its JSON
text      the result for a terminal
picture   who held which counter when, with samples, losses and throttling
html      the result and the picture as a page
writing   chooses among those forms by the name of the file
overview  one moment of a machine, for `perffs top`
"""
