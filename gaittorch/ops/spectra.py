"""Power spectral densities by FFT, and the harmonics of a stride."""

import math

import torch
from torch import Tensor

from gaittorch.ops.frames import as_float
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import check_lengths, segment_ids_of, segment_sum, weighted_sums
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.threads import tiled

_WINDOWS = {"hann": torch.hann_window, "hamming": torch.hamming_window, "boxcar": torch.ones}
_MAX_PRODUCT_SEGMENT = 64


def welch(
    signals: Tensor,
    *,
    fs: float = 1.0,
    window: str | Tensor = "hann",
    nperseg: int = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: bool = True,
) -> Tensor:
    """The one-sided power spectral density along the last axis, averaged over segments.

    The arguments are those of ``scipy.signal.welch``.

    Args:
        signals: Shape (..., T).
        fs: Samples a second.
        window: ``hann``, ``hamming`` or ``boxcar``; or the weights, which then set ``nperseg``.
        nperseg: Samples in each segment, or T if that is less.
        noverlap: Samples that consecutive segments share. By default half of them.
        nfft: The length to which segments are padded with zeros. By default their own.
        detrend: Remove each segment's mean.

    Returns:
        Shape (..., nfft // 2 + 1), at the frequencies ``torch.fft.rfftfreq(nfft, 1 / fs)``.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> wave = torch.sin(2 * torch.pi * 2 * torch.arange(200) / 25)  # 2 Hz.
        >>> power = ops.welch(wave, fs=25, nperseg=50)
        >>> torch.fft.rfftfreq(50, 1 / 25)[power.argmax()]
        tensor(2.)
    """
    signals = as_float(signals)
    length = signals.shape[-1]
    if isinstance(window, str):
        check_choice("window", window, _WINDOWS)
        window = _WINDOWS[window](min(nperseg, length), dtype=signals.dtype, device=signals.device)  # type: ignore[operator]
    taper = torch.as_tensor(window, dtype=signals.dtype, device=signals.device)
    size = len(taper)
    noverlap = size // 2 if noverlap is None else noverlap
    nfft = nfft or size
    if not (0 <= noverlap < size <= min(length, nfft) and fs > 0):
        raise InputError(
            f"a spectrum needs 0 <= noverlap < segment <= nfft and length, and fs above 0; these "
            f"are {noverlap}, {size}, {nfft}, {length} and {fs}."
        )
    rows = signals.reshape(-1, length)
    segments = rows.unfold(1, size, size - noverlap)
    bins = nfft // 2 + 1
    scale = taper.new_ones(bins) / (fs * segments.shape[1] * taper.square().sum())
    scale[1 : (nfft + 1) // 2] *= 2  # These also stand for their negative frequencies.

    def transform(parts: Tensor) -> Tensor:
        parts = parts - parts.mean(-1, keepdim=True) if detrend else parts
        return torch.view_as_real(torch.fft.rfft(parts * taper, nfft))

    # All of that is linear, and for short segments one product with its matrix is far quicker.
    matrix = None
    if size <= _MAX_PRODUCT_SEGMENT < len(rows):
        unit = torch.eye(size, dtype=taper.dtype, device=taper.device)
        matrix = transform(unit).permute(2, 1, 0).reshape(2 * bins, size)

    def density(tile: slice) -> Tensor:
        parts = segments[tile].transpose(0, 1)
        if matrix is None:
            squares = transform(parts).square().sum(0)
            return (squares[..., 0] + squares[..., 1]) * scale
        # A signal's level would otherwise cancel only within the rounding of the product.
        parts = parts - parts[..., :1] if detrend else parts
        spectra = inner_products(parts.flatten(0, 1), matrix).unflatten(0, parts.shape[:2])
        squares = spectra.square().sum(0)
        return (squares[:, :bins] + squares[:, bins:]) * scale

    row_bytes = 4 * segments.shape[1] * nfft * rows.element_size()
    power = tiled(density, len(rows), row_bytes, rows.device) if len(rows) else rows.new_empty(0)
    return power.view(*signals.shape[:-1], bins)


def periodogram(
    signals: Tensor,
    *,
    fs: float = 1.0,
    window: str | Tensor = "boxcar",
    nfft: int | None = None,
    detrend: bool = True,
) -> Tensor:
    """:func:`welch` with the whole signal as one segment, as ``scipy.signal.periodogram``.

    Args:
        signals: Shape (..., T).
        fs: Samples a second.
        window: ``hann``, ``hamming`` or ``boxcar``, or the weights.
        nfft: The length to which the signals are cut, or padded with zeros. By default T.
        detrend: Remove each signal's mean.

    Returns:
        Shape (..., nfft // 2 + 1), at the frequencies ``torch.fft.rfftfreq(nfft, 1 / fs)``.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.periodogram(torch.tensor([1.0, 0.0, -1.0, 0.0]))
        tensor([0., 2., 0.])
    """
    segment, size = signals[..., :nfft], signals.shape[-1]
    return welch(segment, fs=fs, window=window, nperseg=size, nfft=nfft, detrend=detrend)


@full_precision()
def harmonics(
    signals: Tensor, lengths: Tensor, phase: Tensor, weights: Tensor, *, count: int
) -> Tensor:
    """Fit a Fourier series over the stride to every channel, by weighted least squares.

    Over whole, evenly sampled cycles this is the discrete Fourier transform. Unlike that, it
    does not leak when the walk ends in mid-stride or frames are missing.

    Args:
        signals: Channels of all sequences' frames, end to end, shape (sum(lengths), C).
        lengths: Frames in each sequence, shape (N,).
        phase: Strides elapsed at each frame, which is its time over the period.
        weights: How much each frame counts; 0 leaves it out. Like ``phase``, (sum(lengths),).
        count: Harmonics, beside the mean.

    Returns:
        The mean, the cosines' and then the sines' coefficients, shape (N, 1 + 2 * count, C).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> phase = torch.arange(100) / 25
        >>> signals = 5 + 3 * torch.cos(2 * torch.pi * phase) + torch.sin(2 * torch.pi * phase)
        >>> series = ops.harmonics(signals[:, None], [100], phase, torch.ones(100), count=1)
        >>> series.flatten().round()
        tensor([5., 3., 1.])
    """
    if signals.ndim != 2 or not phase.shape == weights.shape == signals.shape[:1]:
        shapes = ", ".join(str(tuple(part.shape)) for part in (signals, phase, weights))
        raise InputError(
            f"signals, phase and weights need shapes (F, C), (F,) and (F,), not {shapes}."
        )
    signals, total, device = as_float(signals), len(signals), signals.device
    lengths = check_lengths(lengths, total, device)
    angles = 2 * math.pi * phase[:, None] * torch.arange(1, count + 1, device=device)
    basis = torch.cat([signals.new_ones(total, 1), angles.cos(), angles.sin()], 1).to(signals)
    weighted = basis * weights[:, None].to(signals)
    normal = segment_sum(weighted[:, :, None] * basis[:, None, :], lengths)
    # The ridge only matters where part of the stride was never seen.
    normal.diagonal(dim1=1, dim2=2)[:, 1:] += 0.5
    normal[:, 0, 0] += 1e-6
    # What each frame adds to each coefficient is the same for all channels.
    inverses = torch.linalg.inv_ex(normal).inverse[segment_ids_of(lengths, total)]
    return weighted_sums(signals, lengths, (inverses * weighted[:, None]).sum(2))
