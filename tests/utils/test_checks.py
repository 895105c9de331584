import numpy as np
import pytest

from fastwrap._utils import checks

pytestmark = pytest.mark.light

REAL_CHECKS = [checks.number, checks.fraction, checks.positive, checks.not_negative]


@pytest.mark.parametrize("check", [*REAL_CHECKS, checks.whole_number, checks.env_count])
@pytest.mark.parametrize("value", ["1", np.str_("1"), b"1", None, [1]])
def test_what_is_no_number_is_refused_by_name(check, value):
    with pytest.raises(TypeError, match="timeout must be a"):
        check("timeout", value)


@pytest.mark.parametrize("check", REAL_CHECKS)
@pytest.mark.parametrize("value", [1, 0.5, np.float32(0.5), np.array(0.5)])
def test_a_number_comes_back_as_it_is(check, value):
    assert check("timeout", value) is value


@pytest.mark.parametrize("check", REAL_CHECKS[1:])
@pytest.mark.parametrize("value", [-1, np.nan])
def test_a_number_out_of_range_is_refused_by_name(check, value):
    with pytest.raises(ValueError, match="epsilon must be"):
        check("epsilon", value)


def test_the_limit_on_envs_is_stated():
    assert checks.env_count("num_envs", 2**20) == 2**20
    with pytest.raises(ValueError, match="num_envs must be at most 1048576; got 1000000000"):
        checks.env_count("num_envs", 10**9)
