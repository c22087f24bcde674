"""AMRMClient and NMClient. This package is shipped into users' images, so it must run on Python 3.9."""
