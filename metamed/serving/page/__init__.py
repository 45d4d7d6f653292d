"""The clinician's page: plain files, with a script for each screen and no build step."""
