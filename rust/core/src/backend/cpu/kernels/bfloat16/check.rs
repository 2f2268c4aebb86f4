//! The test of a real unit against its emulation, which runs before its first use.

use super::{BLOCK, Product, Rows, Side, Unit, emulation, hardware};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::{Address, MatrixUnit};

/// The side of a square that has a whole block and ragged ones.
const SIDE: usize = BLOCK + 5;

/// # Safety
/// The machine must have the unit, and the system must have granted it.
pub(crate) unsafe fn agrees_with_emulation(kind: MatrixUnit) -> bool {
    let units = |is_split| {
        [hardware(kind), emulation::routines(kind)].map(|routines| Unit {
            kind,
            routines,
            is_split,
        })
    };
    [false, true].map(units).into_iter().all(agree)
}

/// Every sum here is exact in f32, so its order does not matter. The tolerance is for a unit that adds with fewer
/// bits inside, and is an eighth of what one wrongly rounded factor would change.
fn agree(units: [Unit; 2]) -> bool {
    let [found, expected] = units.map(products);
    found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= 1.0 / 1024.0)
}

/// Two products that take every routine, with factors that lie both ways.
fn products(unit: Unit) -> Vec<f32> {
    // Ten bits between 1 and 2, of either sign, so that some round up, some down, and some are ties.
    let number = |index: usize| {
        let bits = index * (index + 7) % 1021;
        (1.0 + (bits / 2) as f32 / 512.0) * if bits.is_multiple_of(2) { 1.0 } else { -1.0 }
    };
    let (mut numbers, mut results): (Vec<f32>, _) =
        ((0..SIDE * SIDE).map(number).collect(), vec![0.0; 2 * SIDE * SIDE]);
    let whole = [SIDE.next_multiple_of(BLOCK); 2];
    let bytes = unit.form(Side::Left).bytes(whole).max(unit.form(Side::Right).bytes(whole));
    let mut memory = vec![0u32; 3 * bytes / size_of::<u32>()];
    let memory = Address(memory.as_mut_ptr().cast());
    let [first, a, b] = [(0, Side::Left), (1, Side::Left), (2, Side::Right)]
        .map(|(place, side)| unit.form(side).at(memory, place * bytes, whole));
    unit.enter(|| {
        for (strides, c) in [[SIDE, 1], [1, SIDE]].into_iter().zip(results.chunks_mut(SIDE * SIDE))
        {
            let (matrix, rows) = (
                MatRef::new(numbers.as_mut_ptr(), strides),
                Rows::Strided { count: SIDE, stride: SIDE },
            );
            // SAFETY: each factor has room for whole blocks, and the matrices are dense squares.
            unsafe {
                unit.pack(matrix, first, [SIDE; 2]);
                unit.transpose(first, a, [SIDE; 2]);
                unit.pack(matrix, b, [SIDE; 2]);
                unit.multiply(&Product {
                    a,
                    b,
                    c: c.as_mut_ptr(),
                    rows,
                    depth: SIDE,
                    columns: SIDE,
                    finish: Finish::NONE,
                });
            }
        }
    });
    results
}

#[test]
fn a_unit_that_truncates_or_loses_a_part_is_noticed() {
    use super::{Packed, Routines};

    let (kind, good) = (MatrixUnit::Amx, emulation::routines(MatrixUnit::Amx));
    unsafe fn truncating(from: MatRef<f32>, to: Packed, shape: [usize; 2]) {
        let number = |at: usize| {
            // SAFETY: the contract of the routine.
            let exact = unsafe { *from.at(at / SIDE, at % SIDE) };
            f32::from_bits(exact.to_bits() & !0xffff)
        };
        let mut cut: Vec<f32> = (0..SIDE * SIDE).map(number).collect();
        // SAFETY: as above, and the check has only this shape.
        unsafe {
            (emulation::routines(MatrixUnit::Amx).pack)(
                MatRef::new(cut.as_mut_ptr(), [SIDE, 1]),
                to,
                shape,
            )
        }
    }
    let bad = &*Box::leak(Box::new(Routines { pack: truncating, ..*good }));
    for is_split in [false, true] {
        let [good, bad] = [good, bad].map(|routines| Unit { kind, routines, is_split });
        let on_vectors = Unit { routines: emulation::routines(MatrixUnit::Avx512Bf16), ..good };
        assert!(agree([on_vectors, good]) && !agree([bad, good]));
    }
}
