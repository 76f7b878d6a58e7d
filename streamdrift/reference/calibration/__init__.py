"""Thresholds that hold a false-alarm budget, learnt by replaying the reference through the monitor's own windows."""
