"""The bundled globins' last 64 residues, which take a quarter of the time and share compiled programs."""

import jaxphylo as jp

SHORT_GLOBINS = {
    name: jp.Protein(name, each.sequence[-64:], each.coordinates[-64:])
    for name, each in jp.example_structures().items()
}
