"""Slow, plain versions of the coders, straight from their definitions, and seeded data for them."""

import numpy as np
from scipy import ndimage
from scipy.optimize import nnls


def unit(rows):
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)


def problem(seed, n_rows=40, n_features=12, n_atoms=37, dtype=np.float64):
    """Rows, and atoms of uneven lengths."""
    r = np.random.default_rng(seed)
    atoms = unit(r.normal(size=(n_atoms, n_features))) * r.uniform(0.5, 2, (n_atoms, 1))
    return r.normal(size=(n_rows, n_features)).astype(dtype), atoms.astype(dtype)


def planted(seed, n_rows=1500, n_features=20, n_atoms=50, n_nonzero=3, snr=None):
    """The experiment of Aharon, Elad and Bruckstein (2006): rows, and the atoms that made them."""
    r = np.random.default_rng(seed)
    atoms = unit(r.uniform(-1, 1, (n_atoms, n_features)))
    chosen = np.argsort(r.random((n_rows, n_atoms)), axis=1)[:, :n_nonzero]
    rows = np.einsum("ij,ijk->ik", r.uniform(-1, 1, chosen.shape), atoms[chosen])
    if snr is not None:
        noise = r.normal(size=rows.shape)
        rows += noise * np.linalg.norm(rows) / np.linalg.norm(noise) * 10 ** (-snr / 20)
    return rows, atoms


def n_found(true_atoms, learned):
    return int((np.abs(true_atoms @ unit(learned).T).max(axis=1) > 0.99).sum())


def mp(x, atoms, n_nonzero=np.inf, tol=-1.0):
    z, residual, steps = np.zeros(len(atoms)), x.copy(), 0
    while steps < n_nonzero and residual @ residual > tol:
        j = np.argmax(np.abs(unit(atoms) @ residual))
        amount = atoms[j] @ residual / (atoms[j] @ atoms[j])
        z[j] += amount
        residual -= amount * atoms[j]
        steps += 1
    return z


def omp(x, atoms, n_nonzero=np.inf, tol=-1.0, penalty=0.0, positive=False, selection="correlation"):
    def refit(support):
        z = np.zeros(len(atoms))
        z[support] = nnls(atoms[support].T, x)[0] if positive else np.linalg.lstsq(atoms[support].T, x)[0]
        return z

    def error(z):
        return np.sum((x - z @ atoms) ** 2)

    z = np.zeros(len(atoms))
    while np.count_nonzero(z) < n_nonzero and error(z) > max(tol, 1e-20):
        support, correlations = list(np.flatnonzero(z)), unit(atoms) @ (x - z @ atoms)
        if selection == "residual":
            j = np.argmin([np.inf if j in support else error(refit([*support, j])) for j in range(len(atoms))])
        else:
            j = np.argmax(correlations if positive else np.abs(correlations))
        new = refit([*support, j])
        if (error(z) - error(new)) / 2 < max(penalty, 1e-14):
            break
        z = new
    return z


def lasso(X, atoms, alpha, l2=0.0, positive=False, sweeps=3000):
    """Cyclic coordinate descent, on all rows at once."""
    Z, residuals = np.zeros((len(X), len(atoms))), X.copy()
    for _ in range(sweeps):
        for j, atom in enumerate(atoms):
            c = residuals @ atom + Z[:, j] * (atom @ atom)
            new = np.maximum(c - alpha, 0) - (0 if positive else np.maximum(-c - alpha, 0))
            new /= atom @ atom + l2
            residuals -= np.outer(new - Z[:, j], atom)
            Z[:, j] = new
    return Z


def lasso_objective(X, atoms, Z, alpha):
    X, atoms, Z = (np.asarray(a, np.float64) for a in (X, atoms, Z))
    return 0.5 * np.sum((X - Z @ atoms) ** 2, axis=1) + alpha * np.abs(Z).sum(axis=1)


def lasso_violation(X, atoms, Z, alpha, l2=0.0, positive=False):
    """By how much the codes miss the optimality conditions."""
    X, atoms, Z = (np.asarray(a, np.float64) for a in (X, atoms, Z))
    c = (X - Z @ atoms) @ atoms.T - l2 * Z
    outside = np.maximum((c if positive else np.abs(c)) - alpha, 0)
    return np.where(Z != 0, np.abs(c - alpha * np.sign(Z)), outside).max(initial=0)


def mixture(seed, n_rows, n_peaked, n_flat=0, n_features=None):
    """Laplace and uniform sources under a Gaussian mixing. Returns the rows, the mixing matrix and the sources."""
    r = np.random.default_rng(seed)
    sources = np.hstack([r.laplace(size=(n_rows, n_peaked)), r.uniform(-2, 2, (n_rows, n_flat))])
    mixing = r.standard_normal((n_features or sources.shape[1], sources.shape[1]))
    return sources @ mixing.T, mixing, sources


def amari(unmixing, mixing):
    """From 0, where their product only reorders and scales, to 1 (Amari, Cichocki and Yang 1996)."""
    P = np.abs(unmixing @ mixing)
    return sum((P.sum(axis) / P.max(axis) - 1).sum() for axis in (0, 1)) / (2 * len(P) * (len(P) - 1))


def planted_parts(seed, n_rows, n_features=64, n_atoms=256, n_nonzero=4):
    """Rows that each add up a few unit atoms, with weights from 0.5 to 1.5. Returns the rows and the atoms."""
    r = np.random.default_rng(seed)
    atoms = unit(r.standard_normal((n_atoms, n_features)))
    chosen = np.argpartition(r.random((n_rows, n_atoms), np.float32), n_nonzero)[:, :n_nonzero]
    return sum(r.uniform(0.5, 1.5, (n_rows, 1)) * atoms[column] for column in chosen.T).astype(np.float32), atoms


def smooth_l1(codes, width):
    return width * (np.logaddexp(codes / width, -codes / width) - np.log(2)).sum(axis=1).mean()


def rica_objective(X, W, alpha):
    return alpha * smooth_l1(X @ W.T, 0.1 * np.sqrt(np.mean(X**2))) + np.sum((X @ W.T @ W - X) ** 2) / (2 * len(X))


def forward(rows, layers, activations, k=None):
    functions = {"sigmoid": lambda v: 1 / (1 + np.exp(-v)), "relu": lambda v: np.maximum(v, 0), "identity": lambda v: v}
    for (weight, bias), name in zip(layers, activations, strict=True):
        values = rows @ weight + bias
        rows = functions[name](values) * (values >= np.sort(values)[:, [-k]] if k else 1)
    return rows


def autoencoder_objective(X, fitted):
    """From the fitted attributes, as the manual states it. The activation and each strength must have been given."""
    hidden = [fitted.activation] * len(fitted.encoder_)
    codes = forward(X - fitted.mean_, fitted.encoder_, hidden, fitted.k)
    output = forward(codes, fitted.decoder_, [*hidden[1:], fitted.output_activation]) + fitted.mean_
    total = np.sum((output - X) ** 2) / (2 * len(X))
    if fitted.penalty == "kl":
        rho, mean = fitted.rho, codes.mean(axis=0)
        total += fitted.beta * np.sum(rho * np.log(rho / mean) + (1 - rho) * np.log((1 - rho) / (1 - mean)))
    elif fitted.penalty == "l1" and fitted.activation == "identity":
        total += fitted.alpha * smooth_l1(codes, 0.1 * np.sqrt(np.mean((X - fitted.mean_) ** 2)))
    elif fitted.penalty == "l1":
        total += fitted.alpha * codes.sum(axis=1).mean()
    layers = fitted.decoder_ if fitted.tied else fitted.encoder_ + fitted.decoder_
    return total + fitted.weight_decay / 2 * sum(np.sum(weight**2) for weight, _ in layers)


def planted_waveforms(seed, length, count=5, size=64, rate=0.001, snr=10, draw=0):
    """A signal of smooth random waveforms, each of which begins at a sample with this chance; and those waveforms."""
    rng = np.random.default_rng(seed)
    waveforms = ndimage.gaussian_filter1d(rng.standard_normal((count, size)), 1.0, axis=1) * np.hanning(size + 2)[1:-1]
    waveforms /= np.linalg.norm(waveforms, axis=1, keepdims=True)
    rng, n_positions = np.random.default_rng([seed, draw]), length - size + 1
    codes = (rng.random((count, n_positions)) < rate) * rng.uniform(0.5, 1.5, (count, n_positions))
    clean = sum(map(np.convolve, codes, waveforms))
    return (clean + rng.standard_normal(length) * clean.std() * 10 ** (-snr / 20)).astype(np.float32), waveforms


def best_shifts(waveforms, atoms):
    """Each waveform's cosine with the atom and the shift that fit it best."""
    return np.array(
        [max(np.abs(np.correlate(w, a, "full")).max() / np.linalg.norm(a) for a in atoms) for w in waveforms]
    )


def group_violation(X, atoms, Z, groups, weights, l1=0.0, l2=0.0, positive=False, observed=1):
    """How far one proximal step moves the codes of rows that are coded together. Only an optimum stays where it is.

    ``groups`` are lists of atoms, each after those inside it.
    """
    moved = Z + ((X - Z @ atoms) * observed) @ atoms.T - l2 * Z
    moved = np.maximum(moved - l1, 0) if positive else moved - np.clip(moved, -l1, l1)
    for group, weight in zip(groups, np.broadcast_to(weights, len(groups)), strict=True):
        norm = np.linalg.norm(moved[:, group])
        moved[:, group] *= max(1 - weight / norm, 0) if norm else 0
    return np.abs(moved - Z).max()


def simultaneous_omp(X, atoms, n_nonzero, tol=-1.0, penalty=0.0, selection="correlation"):
    def fit(chosen):
        Z = np.zeros((len(X), len(atoms)))
        Z[:, chosen] = np.linalg.lstsq(atoms[chosen].T, X.T)[0].T
        return Z, np.square(X - Z @ atoms).sum() / len(X)

    chosen, (Z, error) = [], fit([])
    while len(chosen) < n_nonzero and error > tol:
        if selection == "residual":
            best = np.argmin([fit([*chosen, j])[1] for j in range(len(atoms))])
        else:
            best = np.square((X - Z @ atoms) @ unit(atoms).T).sum(axis=0).argmax()
        if (error - fit([*chosen, best])[1]) / 2 < penalty:
            break
        Z, error = fit(chosen := [*chosen, best])
    return Z


def planted_subspaces(seed, n_rows=3_000, n_features=24, n_groups=10, size=3, n_used=2):
    """Rows that each use a few whole groups of atoms, and each group's orthonormal atoms."""
    random = np.random.default_rng(seed)
    bases = np.linalg.qr(random.normal(size=(n_groups, n_features, size)))[0].transpose(0, 2, 1)
    used = random.random((n_rows, n_groups)).argsort(axis=1) < n_used
    X = np.einsum("ngs,gsf->nf", random.normal(size=(n_rows, n_groups, size)) * used[..., None], bases)
    return X + 0.02 * random.normal(size=X.shape), bases


def n_subspaces_found(bases, learned):
    """Count the true groups whose every direction is within a cosine of 0.98 of one learned group's span."""
    spans = np.linalg.qr(learned.reshape(-1, *bases.shape[1:]).transpose(0, 2, 1))[0]
    return int((np.linalg.svd(bases[:, None] @ spans, compute_uv=False).min(axis=-1).max(axis=1) > 0.98).sum())


def scene(seed, n_rows=3_000, n_bands=40, noise=0.002):
    """Mixtures of three smooth spectra, of which the last is dark; and those spectra."""
    random, bands = np.random.default_rng(seed), np.linspace(0, 1, n_bands)
    spectra = (0.1 + np.exp(-(((bands - [[0.9], [0.55], [0.1]]) / 0.25) ** 2))) * [[1], [0.9], [0.1]]
    shares = random.dirichlet([0.15] * 3, n_rows)
    return shares @ spectra + noise * random.normal(size=(n_rows, n_bands)), spectra


def angles_to(true_atoms, learned):
    """Each true atom's angle to the nearest learned one, in degrees."""
    return np.degrees(np.arccos(np.minimum((unit(true_atoms) @ unit(learned).T).max(axis=1), 1)))
