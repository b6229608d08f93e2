"""Tree and split encodings, balanced minimum evolution (BME), and the Robinson-Foulds distance."""
