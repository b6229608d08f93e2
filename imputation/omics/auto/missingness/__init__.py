"""The selection model: why each value is missing, and what that implies for the value.

Its input is each missing cell's prediction under the assumption of missing at random (MAR).
A value is observed if it passes batch dropout, random dropout and detection.
"""
