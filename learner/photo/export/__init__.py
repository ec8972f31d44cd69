"""A trained photo learner as one ONNX graph, from a photo of any size to its mask.

`network` traces the torch modules. The other modules state the inferers' array operations in
ONNX Script, whose functions are compiled to graph nodes and are not run by Python.
"""
