"""``patch``: making SB3's and Gymnasium's own classes build ours."""
