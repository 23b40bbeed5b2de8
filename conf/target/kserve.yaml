platform: kserve
