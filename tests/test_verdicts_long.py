import nnbench
from nnbench.drivers.recurrent.variants import LOW


def lstm(problem, tensors):
    def run():
        for name, values in LOW(problem, {name: tensors[name].read() for name in problem.inputs}).items():
            tensors[name].write(values)

    return run


def test_a_few_cells_that_amplify_leaning_activations_raise_no_false_alarm():
    options = "--seed=4242 --fill=random --lstm --dir=bisum --with=bias --clip-gates=ifz --stack=split"
    assert nnbench.run(f"{options} l1t1000mb3sic4slc3", lstm)[0].status == "PASSED"
