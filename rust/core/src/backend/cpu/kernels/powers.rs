//! The arithmetic of norms: totals of powers in double precision, and their roots.
//!
//! A total is first taken as it is. Only if it leaves the range in which it is exact are the
//! elements read again, and divided by the one that dominates.

use std::ops::RangeInclusive;

use crate::backend::cpu::math::{Arithmetic, Math};
use crate::ir::Order;

/// The totals that have not overflowed, and to which no term that underflowed would have added.
const EXACT: RangeInclusive<f64> = 1e-280..=f64::MAX;

/// Evaluates the body once for each kind of order, so that its loops hold no choice and vectorise.
macro_rules! for_each_kind {
    ($order:ident => $body:expr) => {
        for_each_kind!($order => $body; Zero, One, Two, Largest, Smallest)
    };
    ($order:ident => $body:expr; $($kind:ident),+) => {
        match $order {
            $(Order::$kind => {
                let $order = Order::$kind;
                $body
            })+
            Order::Other(bits) => {
                let $order = Order::Other(bits);
                $body
            }
        }
    };
}
pub(super) use for_each_kind;

/// The total of no elements.
#[inline(always)]
pub(super) fn start(order: Order) -> f64 {
    if order == Order::Smallest { f64::INFINITY } else { 0.0 }
}

/// The total of one element.
#[inline(always)]
pub(super) fn term<A: Arithmetic>(order: Order, x: f64) -> f64 {
    match order {
        Order::Zero => f64::from(x != 0.0),
        Order::One | Order::Largest | Order::Smallest => x.abs(),
        Order::Two => x * x,
        Order::Other(_) => {
            // The compiler leaves a logarithm scalar if it can see that its operand is a widened
            // single. A factor of 1 or -1 hides that.
            let sign = order.p().signum();
            (order.p() * (x * sign).abs().vlog::<A>()).vexp::<A>()
        }
    }
}

/// Joins two totals. A NaN in either stays.
#[inline(always)]
pub(super) fn merge(order: Order, a: f64, b: f64) -> f64 {
    match order {
        Order::Largest if (b > a) | b.is_nan() => b,
        Order::Smallest if (b < a) | b.is_nan() => b,
        Order::Largest | Order::Smallest => a,
        _ => a + b,
    }
}

/// The norm of some `elements`, given their total.
#[inline(always)]
pub(super) fn root(order: Order, total: f64, elements: impl Iterator<Item = f64> + Clone) -> f64 {
    match order {
        Order::Two | Order::Other(_) if !EXACT.contains(&total) && !total.is_nan() => {
            rescaled(order, elements)
        }
        Order::Two => total.sqrt(),
        Order::Other(_) => total.powf(order.p().recip()),
        _ => total,
    }
}

/// The norm for a finite order other than 0, at any magnitude.
#[cold]
pub(super) fn rescaled(order: Order, elements: impl Iterator<Item = f64> + Clone) -> f64 {
    let (p, sizes) = (order.p(), elements.map(f64::abs));
    let extreme = if p > 0.0 { Order::Largest } else { Order::Smallest };
    let scale = sizes.clone().fold(start(extreme), |best, size| merge(extreme, best, size));
    if scale == 0.0 || !scale.is_finite() {
        return scale;
    }
    let ratios = sizes.map(|size| size / scale);
    match order {
        Order::Two => scale * ratios.map(|ratio| ratio * ratio).sum::<f64>().sqrt(),
        _ => scale * ratios.map(|ratio| ratio.powf(p)).sum::<f64>().powf(p.recip()),
    }
}
