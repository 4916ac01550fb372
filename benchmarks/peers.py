"""Other attacks on our objective and budget. Each returns δ for the given rows, in float32."""

import torch


def _in_batches(attack, rows, batch, perturbed):
    with torch.enable_grad():
        x_a = torch.cat([perturbed(attack.region(part).x, part) for part in rows.split(batch)])
    return attack.region(rows).offset(x_a.detach())


def auto_pgd(attack, rows, *, steps, batch, seed=0):
    from pyautoattack.autopgd_base import APGDAttack

    def perturbed(x, part):
        unit = []

        def logits(x):
            gain = attack.objective().gain(x, part)
            # Cross-entropy for class 0 is the second logit while that stays well above 0. Each
            # row's gain is put in units of its size at the random start, or of its limit.
            if not unit:
                limit = attack.gap_to_target if attack.attack.targeted else None
                unit.append(gain.detach().abs().clamp_min(1e-6) if limit is None else limit[part])
            return torch.stack([torch.zeros_like(gain), 50 + gain / unit[0]], dim=1)

        norm = {"l2": "L2", "linf": "Linf"}[attack.case.norm]
        peer = APGDAttack(
            logits, steps, norm, eps=attack.case.radius, loss="ce", seed=seed, device=x.device
        )
        peer.init_hyperparam(x)
        return peer.attack_single_run(x, torch.zeros_like(part))[0]

    torch.manual_seed(seed)
    return _in_batches(attack, rows, batch, perturbed)


def foolbox_pgd(attack, rows, *, steps, batch, seed=0):
    import eagerpy
    import foolbox

    base = {"l2": foolbox.attacks.L2PGD, "linf": foolbox.attacks.LinfPGD}[attack.case.norm]
    model = foolbox.PyTorchModel(torch.nn.Identity().eval(), (0, 1), device=rows.device)

    def perturbed(x, part):
        class OnOurObjective(base):
            def get_loss_fn(self, model, labels):
                return lambda x: eagerpy.astensor(attack.objective().gain(x.raw, part).sum())

        # The usual rule for PGD's step. Foolbox's own default is weaker at these step counts.
        peer = OnOurObjective(steps=steps, rel_stepsize=2.5 / steps)
        return peer.run(model, x, torch.zeros_like(part), epsilon=attack.case.radius)

    torch.manual_seed(seed)
    return _in_batches(attack, rows, batch, perturbed)


def ddn(attack, rows, *, steps, batch, seed=0):
    """Foolbox's search for the smallest change, on a classifier that says "broken" or not."""
    import foolbox

    def perturbed(x, part):
        class Broken(torch.nn.Module):
            def forward(self, x):
                excess = attack.objective().gain(x, part) / attack.attack.goal(attack, part) - 1
                return torch.stack([torch.zeros_like(excess), excess], dim=1)

        model = foolbox.PyTorchModel(Broken().eval(), (0, 1), device=rows.device)
        return foolbox.attacks.DDNAttack(steps=steps).run(model, x, torch.zeros_like(part))

    torch.manual_seed(seed)
    return _in_batches(attack, rows, batch, perturbed)


def authors(attack, rows, *, steps=1000):
    """The paper's code for supervised attacks: one pair at a time, Adam on SKL + ‖ε‖₂, with no
    budget, no clipping, and the weights' gradients on."""
    found = []
    attack.pipeline._adapter.requires_grad_(True)
    try:
        with torch.enable_grad():
            for row in rows.split(1):
                x, target = attack.region(row).x, attack.target_code(row)
                epsilon = torch.zeros_like(x, requires_grad=True)
                optimizer = torch.optim.Adam([epsilon], lr=0.1)
                for _ in range(steps):
                    optimizer.zero_grad()
                    code = attack.code(x + epsilon, row)
                    (code.distance(target).sum() + epsilon.norm()).backward()
                    optimizer.step()
                found.append(epsilon.detach().flatten(1))
    finally:
        attack.pipeline._adapter.requires_grad_(False).zero_grad()
    return torch.cat(found)
