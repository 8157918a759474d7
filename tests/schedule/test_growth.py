"""Under --minimize ram, neither the search nor the plan grows out of proportion."""

from support import floats, parse_model

import emx_cgen
from emx_cgen.schedule.stretches import Stretches

CONV = "Conv<pads = [1, 1, 1, 1]>"


def smallest(nodes, output):
    text = f"g (float[1, 2, 32, 8] t0) => ({output}) {{ {' '.join(nodes)} }}"
    return emx_cgen.compile(parse_model(text, weights={"k": floats(2, 2, 3, 3)}), target="cortex-m4", minimize="ram")


def test_the_plan_of_equal_layers_stays_near_one_tensor():
    nodes = [f"t{n + 1} = {CONV}(t{n}, k)" for n in range(24)]
    assert smallest(nodes, "t24").report.workspace_bytes < 1.35 * (34 * 10 * 2 * 4)


def test_the_search_grows_as_the_branches_do(monkeypatch):
    members, weigh = [], Stretches._chain
    monkeypatch.setattr(Stretches, "_chain", lambda *args: members.append(len(args[2])) or weigh(*args))
    totals = []
    for count in (4, 16):
        nodes = [f"a{n} = {CONV}(t0, k)  b{n} = {CONV}(a{n}, k)" for n in range(count)]
        smallest([*nodes, f"y = Concat<axis = 1>({', '.join(f'b{n}' for n in range(count))})"], "y")
        totals.append(sum(members))
        members.clear()
    assert 0 < totals[1] <= 5 * totals[0]
