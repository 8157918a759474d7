"""Each rule of the verifier, on a graph that is valid until one thing in it is broken."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import parse_model

import emx_cgen
from emx_cgen import compiler
from emx_cgen.ir import BOOL, FLOAT32, INT32, Op, Status, call, compute, const, nest, require, to_index
from emx_cgen.ir import statements as st
from emx_cgen.ir.build import building, pinned_copy
from emx_cgen.ir.expr import make, variable
from emx_cgen.ir.graph import Branch, Exit, Graph, Map, Port
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.tensor import Alias, Sharing, Storage, dense_tensor
from emx_cgen.ir.verifier import InvalidIRError, verify
from emx_cgen.options import Options
from emx_cgen.pipeline import Stage
from emx_cgen.targets import GENERIC


@pytest.fixture
def g():
    x, ids = dense_tensor(FLOAT32, [40], "x", Storage.INPUT), dense_tensor(INT32, [1], "ids", Storage.INPUT)
    with building(Numerics.of(Options(), GENERIC)) as nodes:
        a = compute([40], lambda i: -x[i])
        b = compute([40], lambda i: call("exp", a[i]))
        require((ids[0] >= 0) & (ids[0] < 40), "it is out of range", Status.INDEX_OUT_OF_RANGE)
        with nest() as n, n.loop(40) as i:
            c = n.tensor(FLOAT32, [40], "c")
            n.store(c, i, n.let(b[i] + x[to_index(ids[0])]))
        y = pinned_copy(c)
    y.storage, a.name, b.name = Storage.OUTPUT, "a", "b"
    graph = Graph(nodes, inputs=[Port("x", [x]), Port("ids", [ids])], outputs=[Port("y", [y])])
    verify(graph)
    return SimpleNamespace(graph=graph, nodes=nodes, x=x, a=a, b=b, c=c, y=y, loop=nodes[3].body[0])


def read_before_written(g):
    g.nodes[:2] = g.nodes[1::-1]


def written_in_one_branch(g):
    g.nodes[0] = Branch(g.x[0] > 0, [g.nodes[0]], [])


def written_twice(g):
    g.nodes.insert(1, replace(g.nodes[0]))


def output_not_written(g):
    g.nodes.pop()


def before_its_check(g):
    g.nodes[2:4] = g.nodes[3:1:-1]


def free_index(g):
    g.nodes[0].body = g.x[variable("stray")]


def used_before_declared(g):
    g.loop.body.reverse()


def used_after_its_loop(g):
    g.nodes[3].body.append(g.loop.body[-1])


def wrong_result_type(g):
    g.nodes[0].body = const(1, INT32)


def mixed_operands(g):
    g.nodes[0].body = make(Op.ADD, (g.x[0], const(1, INT32)), FLOAT32)


def exit_without_loop(g):
    g.nodes.append(Exit(const(True, BOOL)))


def break_without_loop(g):
    g.loop.body.append(st.Break())


def output_as_alias(g):
    g.y.alias = Alias(Sharing.PART, g.a, 0, (1,))


def outside_its_base(g):
    g.a.alias = Alias(Sharing.PART, g.y, 1, (1,))


def alias_of_itself(g):
    g.a.alias, g.b.alias = Alias(Sharing.PART, g.b, 0, (1,)), Alias(Sharing.PART, g.a, 0, (1,))


def written_through_view(g):
    g.b.alias = Alias(Sharing.VIEW, g.a, 0, (1,))


def overwrites_input(g):
    g.a.alias = Alias(Sharing.REUSE, g.x, 0, (1,))


def parts_overlap(g):
    base = dense_tensor(FLOAT32, [80])
    g.a.alias, g.b.alias = Alias(Sharing.PART, base, 0, (1,)), Alias(Sharing.PART, base, 39, (1,))


def reused_while_live(g):
    g.b.alias = Alias(Sharing.REUSE, g.a, 0, (1,))
    g.nodes[-1].body += g.a[0]


def reused_out_of_order(g):
    g.b.alias = Alias(Sharing.REUSE, g.a, 0, (1,))
    g.nodes[1].body = g.a[39 - g.nodes[1].axes[0]]


FAULTS = {
    read_before_written: "'a' is read before it is written",
    written_in_one_branch: "'a' is read before it is written",
    written_twice: "'a' is written twice",
    output_not_written: "nothing writes the output",
    before_its_check: "the check that it waits for has not run",
    free_index: "'stray' is not bound",
    used_before_declared: "'value' is not bound",
    used_after_its_loop: "is not bound",
    wrong_result_type: "int32 is stored in float32",
    mixed_operands: r"add of \[float32, int32\]",
    exit_without_loop: "no loop to leave",
    break_without_loop: "no loop to break out of",
    output_as_alias: "must have row-major memory of its own",
    outside_its_base: "'a' lies outside its base",
    alias_of_itself: "an alias of itself",
    written_through_view: "'b' is written through a view",
    overwrites_input: "'a' is written, in input memory",
    parts_overlap: "overlap",
    reused_while_live: "'a' is read after 'b' has overwritten it",
    reused_out_of_order: "overwrites elements that it has yet to read",
}


@pytest.mark.parametrize("damage", FAULTS, ids=lambda damage: damage.__name__)
def test_a_fault_is_named(g, damage):
    damage(g)
    with pytest.raises(InvalidIRError, match=FAULTS[damage]):
        verify(g.graph)


def test_parts_that_touch_and_a_reuse_of_dead_memory_are_valid(g):
    g.b.alias = Alias(Sharing.REUSE, g.a, 0, (1,))
    verify(g.graph)
    base = dense_tensor(FLOAT32, [80])
    g.a.alias, g.b.alias = Alias(Sharing.PART, base, 0, (1,)), Alias(Sharing.PART, base, 40, (1,))
    verify(g.graph)


def test_only_the_nodes_that_need_a_check_of_data_wait_for_it():
    model = parse_model("g (float[9,40] x, int64[40] ids) => (y, z) { y = Gather(x, ids)  z = Softmax(x) }")
    check, gather, softmax = emx_cgen.compile(model).program.plan.steps[:3]
    waiting = {step.origins[0].op_type: step.after for step in (gather, softmax) if isinstance(step, Map)}
    assert waiting == {"Gather": check, "Softmax": None}


def test_the_tests_verify_after_every_stage(monkeypatch):
    monkeypatch.setattr(compiler, "GRAPH_STAGES", [Stage("careless", lambda module, _: module.graph.nodes.reverse())])
    with pytest.raises(InvalidIRError, match="after the stage careless"):
        emx_cgen.compile(parse_model("g (float[40] x) => (y) { y = Neg(x) }"))
