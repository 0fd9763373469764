"""`python -m fmfm_keras`."""

from fmfm_keras.cli.commands import main

main()
