#!/bin/sh
# A day's retraining, for a scheduler: sh daily.sh TRAINING_DATA LATER_DATA
# It goes on from the last model that went live, and publishes only if the new one is not clearly worse on LATER_DATA.
set -eu

if [ -f live.keras ]; then
    fmfm-keras train "$1" --warm-start live.keras --out new.keras
else
    fmfm-keras train "$1" --label click --out new.keras
fi
fmfm-keras export new.keras served --unless-worse-on "$2"
mv new.keras live.keras
