"""The workloads in PyTorch, with its fused LSTM, CTC loss and sparse Adagrad."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional
from workloads import Inputs, Run, peer_main

Tensors = dict[str, torch.Tensor]


def tensors(inputs: Inputs) -> Tensors:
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


def lstm_module(v: Tensors, layers: int) -> torch.nn.LSTM:
    units = v["b0f"].numel() // 4
    module = torch.nn.LSTM(len(v["w0f"]) - units, units, layers, bidirectional=True)
    state: Tensors = {}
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
        logits = module(functional.embedding(v["ids"], table))[0] @ out
        loss = functional.ctc_loss(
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
            s = functional.silu(torch.addmm(b, s, w))
        return [torch.stack(outputs)]

    return inferring(run)


def sparse_step(inputs: Inputs) -> Run:
    ids, target = tensors(inputs).values()
    table = torch.zeros(1_000_000, 64, requires_grad=True)
    optimizer = torch.optim.Adagrad([table], 0.1, initial_accumulator_value=0.1)

    def run() -> list[torch.Tensor]:
        optimizer.zero_grad()
        (functional.embedding(ids, table, sparse=True) * target).sum().backward()
        optimizer.step()
        return [table.detach()[ids[:16]]]

    return run


def word2vec(inputs: Inputs) -> Run:
    ids, contexts, negatives, block = tensors(inputs).values()
    vectors, outputs = (block.repeat(1000, 1).requires_grad_() for _ in range(2))
    optimizer = torch.optim.SGD([vectors, outputs], 0.001)
    rows = partial(functional.embedding, sparse=True)

    def run() -> list[torch.Tensor]:
        optimizer.zero_grad()
        centres = rows(ids, vectors)
        true = (centres * rows(contexts, outputs)).sum(1)
        drawn = (centres[:, None] * rows(negatives, outputs)).sum(2)
        (functional.softplus(-true).sum() + functional.softplus(drawn).sum()).backward()
        optimizer.step()
        return [vectors.detach()[ids[:16]]]

    return run


def lookup(inputs: Inputs) -> Run:
    table, ids = tensors(inputs).values()
    return lambda: [table.index_select(0, ids)]


def matmul(inputs: Inputs) -> Run:
    a, b = tensors(inputs).values()
    return lambda: [a @ b]


def inference(forward: Callable[[Tensors], torch.Tensor], inputs: Inputs) -> Run:
    v = tensors(inputs)
    return inferring(lambda: [forward(v)])


def squares(forward: Callable[[Tensors], torch.Tensor], wrt: list[str], inputs: Inputs) -> Run:
    v = tensors(inputs)
    sources = [v[name].requires_grad_() for name in wrt]
    return lambda: list(torch.autograd.grad(forward(v).square().sum(), sources))


def normed(x: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, x.shape[-1:])


def lstm(inputs: Inputs) -> Run:
    x, w, b = tensors(inputs).values()
    units = len(b) // 4
    module = torch.nn.LSTM(x.shape[2], units).eval()
    module.load_state_dict(
        {
            "weight_ih_l0": w[:-units].T,
            "weight_hh_l0": w[-units:].T,
            "bias_ih_l0": b,
            "bias_hh_l0": 0 * b,
        }
    )
    return inferring(lambda: [module(x)[0]])


def gru_training(inputs: Inputs) -> Run:
    x, w, u = tensors(inputs).values()
    module = torch.nn.GRU(len(w), len(u), bias=False)
    module.load_state_dict({"weight_ih_l0": w.T, "weight_hh_l0": u.T})
    return lambda: [
        g.T for g in torch.autograd.grad(module(x)[0].square().sum(), list(module.parameters()))
    ]


def normed_lstm(v: Tensors) -> torch.Tensor:
    from_input, from_state = v["w"].split([v["x"].shape[2], v["w"].shape[1] // 4])
    h = c = torch.zeros(v["x"].shape[1], len(from_state))
    outputs = []
    for projected in v["x"] @ from_input:
        i, f, g, o = normed(torch.addmm(projected, h, from_state)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * normed(c).tanh()
        outputs.append(h)
    return torch.stack(outputs)


def attend(v: Tensors) -> torch.Tensor:
    keys, h, outputs = v["memory"] @ v["k"], torch.zeros(v["x"].shape[1:]), []
    for row in v["x"]:
        share = ((keys + (h @ v["q"])[:, None]).tanh() @ v["v"]).softmax(1)
        h = (torch.cat([row, (share[:, None] @ v["memory"])[:, 0], h], 1) @ v["w"]).tanh()
        outputs.append(h)
    return torch.stack(outputs)


def encode(v: Tensors) -> torch.Tensor:
    y = v["x"]
    for n in (0, 1):
        q, k, u = (
            p.unflatten(2, (-1, 64)).transpose(1, 2) for p in (normed(y) @ v[f"qkv{n}"]).chunk(3, 2)
        )
        y = (
            y
            + functional.scaled_dot_product_attention(q, k, u).transpose(1, 2).flatten(2)
            @ v[f"mix{n}"]
        )
        y = y + (normed(y) @ v[f"up{n}"]).relu_() @ v[f"down{n}"]
    return y


def convolve(v: Tensors) -> torch.Tensor:
    y = v["x"].permute(0, 3, 1, 2)
    for n in range(3):
        kernel = v[f"w{n}"].permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        y = functional.conv2d(y, kernel, v[f"b{n}"], padding=1).relu_()
        y = functional.max_pool2d(y, 2) if n < 2 else y
    return y.permute(0, 2, 3, 1)


def graph_convolution(inputs: Inputs) -> Run:
    indices, values, x, w = tensors(inputs).values()
    edges = torch.sparse_coo_tensor(indices.T, values, (len(x),) * 2).coalesce()
    forward, backward = edges.to_sparse_csr(), edges.t().coalesce().to_sparse_csr()

    def run() -> list[torch.Tensor]:
        y = (forward @ (x @ w)).tanh_()
        return [x.T @ (backward @ torch.ops.aten.tanh_backward(2 * y, y))]

    return run


def softmax_loss(inputs: Inputs) -> Run:
    x, labels, w = tensors(inputs).values()
    sources = [x.requires_grad_(), w.requires_grad_()]
    return lambda: list(
        torch.autograd.grad(functional.cross_entropy(x @ w, labels, reduction="sum"), sources)
    )


peer_main(
    {
        "gather_loop": partial(recurrence, gather=True),
        "array_loop": partial(recurrence, gather=False),
        **{f.__name__: f for f in (bilstm, ctc_training, custom_cell, sparse_step, lookup, matmul)},
        **{f.__name__: f for f in (lstm, gru_training, graph_convolution, softmax_loss, word2vec)},
        "normed_lstm_training": partial(squares, normed_lstm, ["w"]),
        "attention_training": partial(squares, attend, ["memory", "q", "w"]),
        "transformer": partial(inference, encode),
        "transformer_training": partial(
            squares, encode, [f"{k}{n}" for n in (0, 1) for k in ("qkv", "mix", "up", "down")]
        ),
        "convolutions": partial(inference, convolve),
        "convolutions_training": partial(squares, convolve, ["w0", "w1", "w2"]),
        "embedding_bag": partial(
            inference, lambda v: functional.embedding_bag(v["ids"], v["table"])
        ),
    }
)
