# Python without kyarn.
FROM kyarn:system
