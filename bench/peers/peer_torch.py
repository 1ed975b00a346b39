"""The workloads in PyTorch, with its fused LSTM, CTC loss and sparse Adagrad."""

from __future__ import annotations

from functools import partial

import torch
from workloads import Inputs, Run, peer_main


def tensors(inputs: Inputs) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(value) for name, value in inputs.items()}


def inferring(run: Run) -> Run:
    without_gradients: Run = torch.inference_mode()(run)
    return without_gradients


def recurrence(inputs: Inputs, gather: bool) -> Run:
    x, w = (t.requires_grad_() for t in tensors(inputs).values())

    def run() -> list[torch.Tensor]:
        squashed, h, outputs = x.tanh(), torch.zeros(x.shape[1:]), []
        rows = squashed if gather else squashed.unbind()
        for t in range(len(x)):
            h = torch.addmm(rows[t], h, w).tanh()
            outputs.append(h)
        return list(torch.autograd.grad(torch.stack(outputs).sum(), [x, w]))

    return run


def lstm_module(v: dict[str, torch.Tensor], layers: int) -> torch.nn.LSTM:
    units = v["b0f"].numel() // 4
    module = torch.nn.LSTM(len(v["w0f"]) - units, units, layers, bidirectional=True)
    state: dict[str, torch.Tensor] = {}
    for layer in range(layers):
        for side, suffix in (("f", f"l{layer}"), ("b", f"l{layer}_reverse")):
            w, b = v[f"w{layer}{side}"], v[f"b{layer}{side}"]
            state |= {
                f"weight_ih_{suffix}": w[:-units].T,
                f"weight_hh_{suffix}": w[-units:].T,
                f"bias_ih_{suffix}": b,
                f"bias_hh_{suffix}": 0 * b,
            }
    module.load_state_dict(state)
    return module


def bilstm(inputs: Inputs) -> Run:
    v = tensors(inputs)
    module = lstm_module(v, 3).eval()
    return inferring(lambda: [module(v["x"])[0]])


def ctc_training(inputs: Inputs) -> Run:
    v = tensors(inputs)
    module, table, out = lstm_module(v, 1), v["table"].requires_grad_(), v["out"].requires_grad_()
    kernels = [
        getattr(module, f"weight_{part}_l0{side}")
        for side in ("", "_reverse")
        for part in ("ih", "hh")
    ]
    (steps, batch), length = v["ids"].shape, v["labels"].shape[1]

    def run() -> list[torch.Tensor]:
        logits = module(torch.nn.functional.embedding(v["ids"], table))[0] @ out
        loss = torch.nn.functional.ctc_loss(
            logits.log_softmax(2),
            v["labels"],
            (steps,) * batch,
            (length,) * batch,
            blank=out.shape[1] - 1,
            reduction="sum",
        )
        g = torch.autograd.grad(loss, [table, *kernels, out])
        return [g[0], torch.cat(g[1:3], 1).T, torch.cat(g[3:5], 1).T, g[5]]

    return run


def custom_cell(inputs: Inputs) -> Run:
    x, w, b = tensors(inputs).values()

    def run() -> list[torch.Tensor]:
        s, outputs = torch.zeros(x.shape[1:]), []
        for row in x:
            outputs.append(torch.addmm(b, row + s, w).tanh())
            s = torch.nn.functional.silu(torch.addmm(b, s, w))
        return [torch.stack(outputs)]

    return inferring(run)


def sparse_step(inputs: Inputs) -> Run:
    ids, target = tensors(inputs).values()
    table = torch.zeros(1_000_000, 64, requires_grad=True)
    optimizer = torch.optim.Adagrad([table], 0.1, initial_accumulator_value=0.1)

    def run() -> list[torch.Tensor]:
        optimizer.zero_grad()
        (torch.nn.functional.embedding(ids, table, sparse=True) * target).sum().backward()
        optimizer.step()
        return [table.detach()[ids[:16]]]

    return run


def lookup(inputs: Inputs) -> Run:
    table, ids = tensors(inputs).values()
    return lambda: [table.index_select(0, ids)]


def matmul(inputs: Inputs) -> Run:
    a, b = tensors(inputs).values()
    return lambda: [a @ b]


peer_main(
    {
        "gather_loop": partial(recurrence, gather=True),
        "array_loop": partial(recurrence, gather=False),
        **{f.__name__: f for f in (bilstm, ctc_training, custom_cell, sparse_step, lookup, matmul)},
    }
)
