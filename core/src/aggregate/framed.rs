//! The columns of `over`: aggregates of a frame of rows, and values of earlier rows.
//!
//! Most aggregates have small states, which the step merges. The others, and `lag`, keep each row's
//! value in the key's [`FrameValues`].

use std::marker::PhantomData;

use super::columns::{StateOf, failed};
use super::numeric::interpolated;
use super::{Aggregator, Argument, Arrival, Column, Extend, FrameValues, Keeping, Named};
use crate::codec::{self, Cursor, Encoded};
use crate::error::{BoxError, Result};
use crate::record::Data;
use crate::sealed::Sealed;

/// The columns of one `over` step, on values `V`. A row's `number` counts the rows of its key before it.
pub trait FrameColumns<V>: Sealed + Send + Sync + 'static {
    /// The tuple of their results.
    type Output;
    /// The states that are merged.
    #[doc(hidden)]
    type State: Data + Default;
    #[doc(hidden)]
    const COUNT: usize;
    /// The state of one row alone.
    #[doc(hidden)]
    fn state_of(&self, row: &V, number: u64, values: &mut FrameValues<'_>) -> Result<Self::State>;
    #[doc(hidden)]
    fn merge(&self, state: &mut Self::State, other: Self::State) -> Result<()>;
    /// The results for a row. It is called once for each, in order.
    #[doc(hidden)]
    fn finish(
        &self,
        frame: &Self::State,
        number: u64,
        values: &mut FrameValues<'_>,
    ) -> Result<Self::Output>;
    /// What each computes.
    #[doc(hidden)]
    fn meanings(&self) -> Vec<String>;
}

impl<V> FrameColumns<V> for () {
    type Output = ();
    type State = ();
    const COUNT: usize = 0;

    #[inline]
    fn state_of(&self, _: &V, _: u64, _: &mut FrameValues<'_>) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn merge(&self, _: &mut (), _: ()) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn finish(&self, _: &(), _: u64, _: &mut FrameValues<'_>) -> Result<()> {
        Ok(())
    }

    fn meanings(&self) -> Vec<String> {
        Vec::new()
    }
}

const NUMBER_BYTES: usize = size_of::<u64>();

/// A row's number and then `value`, which sort by the number.
fn numbered(number: u64, value: &impl Data) -> Result<Encoded> {
    Encoded::written(&mut |out| {
        out.extend_from_slice(&number.to_be_bytes());
        codec::encode(value, out)
    })
}

const SIGN: u64 = 1 << 63;

/// A float and then its row's number, which sort by the float, with NaN last.
fn ranked(value: f64, number: u64) -> Encoded {
    let bits = if value.is_nan() { f64::NAN.abs() } else { value }.to_bits();
    let bits = if bits & SIGN == 0 { bits | SIGN } else { !bits };
    [bits.to_be_bytes(), number.to_be_bytes()].as_flattened().into()
}

fn float_of(ranked: &[u8]) -> Result<f64> {
    let bits = u64::from_be_bytes(Cursor::new(ranked).array()?);
    Ok(f64::from_bits(if bits & SIGN == 0 { !bits } else { bits ^ SIGN }))
}

/// The result of an aggregator that keeps its values, if it has any.
fn of_values<A: Aggregator>(
    aggregator: &A,
    column: usize,
    values: &mut FrameValues<'_>,
    name: &str,
) -> Result<Option<A::Output>> {
    let (count, named) = (values.len(column), |error: BoxError| failed(name, error));
    if count == 0 {
        return Ok(None);
    } else if let Some(counted) = aggregator.of_distinct(count as u64) {
        return Ok(Some(counted));
    } else if let Some(by_rank) = aggregator.by_rank() {
        let nth = |place| Ok(float_of(&values.nth(column, place)?)?);
        let found = interpolated(by_rank.fraction, count, nth).map_err(named)?;
        return Ok(Some((by_rank.output)(found)));
    }
    let mut all = aggregator.init();
    values.each(column, |value| {
        aggregator.merge(&mut all, codec::decode(&value[NUMBER_BYTES..])?).map_err(named)
    })?;
    aggregator.finish(&all).map(Some).map_err(named)
}

impl<V, Before, C, F, A> FrameColumns<V> for Named<Before, C, F, A>
where
    Before: FrameColumns<V, Output: Extend>,
    C: Column<Aggregator: Aggregator<Input = A::Value>>,
    F: Fn(&V) -> A + Send + Sync + 'static,
    A: Argument + 'static,
{
    type Output = <Before::Output as Extend>::With<C::Output<A::Presence>>;
    type State = (Before::State, Option<StateOf<C>>);
    const COUNT: usize = Before::COUNT + 1;

    #[inline]
    fn state_of(&self, row: &V, number: u64, values: &mut FrameValues<'_>) -> Result<Self::State> {
        let before = self.before.state_of(row, number, values)?;
        let Some(value) = (self.argument)(row).into_value() else { return Ok((before, None)) };
        let aggregator = self.column.aggregator();
        let mut state = aggregator.init();
        let added = aggregator.add(&mut state, value, Arrival::in_frame(number));
        added.map_err(|error| failed(&self.name, error))?;
        let bytes = match (Keeping::of(aggregator), aggregator.by_rank()) {
            (Keeping::Merged, _) => return Ok((before, Some(state))),
            // Values that are equal must be counted once, however they are spelt.
            (Keeping::Counted, _) => Encoded::written(&mut |out| codec::encode_key(&state, out))?,
            (Keeping::Listed, Some(by_rank)) => ranked((by_rank.only)(&state), number),
            (Keeping::Listed, None) => numbered(number, &state)?,
        };
        values.add(Before::COUNT, bytes).map(|()| (before, None))
    }

    #[inline]
    fn merge(&self, (before, state): &mut Self::State, other: Self::State) -> Result<()> {
        self.before.merge(before, other.0)?;
        self.merge_own(state, other.1)
    }

    #[inline]
    fn finish(
        &self,
        (before, state): &Self::State,
        number: u64,
        values: &mut FrameValues<'_>,
    ) -> Result<Self::Output> {
        let output = match of_values(self.column.aggregator(), Before::COUNT, values, &self.name)? {
            Some(output) => C::present(output),
            None => self.column.output(state.as_ref()).map_err(|e| failed(&self.name, e))?,
        };
        let output = output.expect("a frame has its own row, and so any value that every row has");
        Ok(self.before.finish(before, number, values)?.with(output))
    }

    fn meanings(&self) -> Vec<String> {
        [self.before.meanings(), vec![self.column.aggregator().name()]].concat()
    }
}

/// The columns `Before`, and then what `F` takes from an earlier row of the frame.
pub struct Lag<Before, F, A> {
    before: Before,
    /// How far back that row is.
    rows: u64,
    argument: F,
    gives: PhantomData<fn() -> A>,
}

opaque_debug!(Lag<Before, F, A>);

impl<Before, F, A> Lag<Before, F, A> {
    pub(crate) fn new(before: Before, rows: u64, argument: F) -> Self {
        Self { before, rows, argument, gives: PhantomData }
    }
}

impl<Before, F, A> Sealed for Lag<Before, F, A> {}

impl<V, Before, F, A> FrameColumns<V> for Lag<Before, F, A>
where
    Before: FrameColumns<V, Output: Extend>,
    F: Fn(&V) -> A + Send + Sync + 'static,
    A: Argument<Value: Data> + 'static,
{
    type Output = <Before::Output as Extend>::With<Option<A::Value>>;
    type State = Before::State;
    const COUNT: usize = Before::COUNT + 1;

    fn state_of(&self, row: &V, number: u64, values: &mut FrameValues<'_>) -> Result<Self::State> {
        if let Some(value) = (self.argument)(row).into_value() {
            values.add(Before::COUNT, numbered(number, &value)?)?;
        }
        self.before.state_of(row, number, values)
    }

    #[inline]
    fn merge(&self, state: &mut Self::State, other: Self::State) -> Result<()> {
        self.before.merge(state, other)
    }

    fn finish(
        &self,
        frame: &Self::State,
        number: u64,
        values: &mut FrameValues<'_>,
    ) -> Result<Self::Output> {
        // Each value is wanted by one row, so those before this one have been taken.
        let earlier = number.checked_sub(self.rows).map(u64::to_be_bytes);
        let found = earlier.map(|number| values.take_first(Before::COUNT, &number)).transpose()?;
        let value = found.flatten().map(|it| codec::decode(&it[NUMBER_BYTES..])).transpose()?;
        Ok(self.before.finish(frame, number, values)?.with(value))
    }

    fn meanings(&self) -> Vec<String> {
        [self.before.meanings(), vec![format!("lag({})", self.rows)]].concat()
    }
}
