//! A list of named aggregates over one kind of value, as nested pairs.

use std::marker::PhantomData;

use super::kept::{Folded, Keeping, States, fold};
use super::{Aggregator, Argument, Arrival, Presence, Total};
use crate::codec::{self, Cursor, Encoded, put_bytes};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::record::Data;
use crate::sealed::Sealed;

pub(super) type StateOf<C> = <<C as Column>::Aggregator as Aggregator>::State;
type OutputOf<C> = <<C as Column>::Aggregator as Aggregator>::Output;

/// A seal of its own. A blanket impl of the crate's seal for every `Aggregator` would conflict with
/// that seal's other impls.
mod sealed {
    pub trait Sealed {}

    impl<A: super::Aggregator> Sealed for A {}
    impl<A> Sealed for super::Total<A> {}
}

/// An [`Aggregator`], or a [`Total`] one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an aggregator",
    note = "use one of `penstock::aggregate::functions`, or implement `Aggregator`"
)]
pub trait Column: sealed::Sealed + Send + Sync + 'static {
    /// The aggregator.
    type Aggregator: Aggregator;
    /// Its result, where values are there with the presence `P`.
    type Output<P: Presence>;
    #[doc(hidden)]
    fn aggregator(&self) -> &Self::Aggregator;
    /// `None` if there are no values and the output has no way to say so.
    #[doc(hidden)]
    fn output<P: Presence>(
        &self,
        state: Option<&StateOf<Self>>,
    ) -> Result<Option<Self::Output<P>>, BoxError>;
    /// The result where the aggregator has given one. It is never `None`.
    #[doc(hidden)]
    fn present<P: Presence>(output: OutputOf<Self>) -> Option<Self::Output<P>>;
}

impl<A: Aggregator> Column for A {
    type Aggregator = A;
    type Output<P: Presence> = P::Of<A::Output>;

    #[inline]
    fn aggregator(&self) -> &A {
        self
    }

    #[inline]
    fn output<P: Presence>(
        &self,
        state: Option<&A::State>,
    ) -> Result<Option<Self::Output<P>>, BoxError> {
        Ok(P::of(state.map(|state| self.finish(state)).transpose()?))
    }

    fn present<P: Presence>(output: A::Output) -> Option<Self::Output<P>> {
        P::of(Some(output))
    }
}

impl<A: Aggregator> Column for Total<A> {
    type Aggregator = A;
    type Output<P: Presence> = A::Output;

    #[inline]
    fn aggregator(&self) -> &A {
        &self.0
    }

    #[inline]
    fn output<P: Presence>(&self, state: Option<&A::State>) -> Result<Option<A::Output>, BoxError> {
        match state {
            Some(state) => self.0.finish(state).map(Some),
            None => self.0.finish(&self.0.init()).map(Some),
        }
    }

    fn present<P: Presence>(output: A::Output) -> Option<A::Output> {
        Some(output)
    }
}

/// The aggregates of one step over values `V`, in groups that have rows with the presence `G`.
pub trait Columns<V, G>: Sealed + Send + Sync + 'static {
    /// The tuple of their results.
    type Output;
    #[doc(hidden)]
    type State: Data + Default;
    #[doc(hidden)]
    fn add(&self, state: &mut Self::State, value: &V, at: Arrival) -> Result<()>;
    #[doc(hidden)]
    fn merge(&self, state: &mut Self::State, other: Self::State) -> Result<()>;
    #[doc(hidden)]
    fn finish(&self, state: &Self::State) -> Result<Self::Output>;
    /// Appends each state after its name, so that aggregates can be added and reordered.
    #[doc(hidden)]
    fn save(&self, state: &Self::State, out: &mut Vec<u8>) -> Result<()>;
    #[doc(hidden)]
    fn load(&self, saved: &[SavedColumn<'_>]) -> Result<Self::State>;
    /// Whether any of them ever sets values aside. See [`InParts`](super::InParts).
    #[doc(hidden)]
    fn sets_aside(&self) -> bool;
    /// Whether any of them must have those values back for a merge.
    #[doc(hidden)]
    fn merge_needs_parts(&self) -> bool;
    /// Appends the values that each sets aside now, as `save` would. The state may `keep` them too.
    #[doc(hidden)]
    fn set_aside(&self, state: &mut Self::State, keep: bool, out: &mut Vec<u8>) -> Result<()>;
    /// About how many bytes the state has allocated.
    #[doc(hidden)]
    fn heap(&self, state: &Self::State) -> usize;
    #[doc(hidden)]
    fn restore_part(&self, state: &mut Self::State, part: &[SavedColumn<'_>]) -> Result<()>;
    /// Each aggregate's name and what it computes.
    #[doc(hidden)]
    fn meanings(&self) -> Vec<(String, String)>;
    /// How each is kept over rows that change.
    #[doc(hidden)]
    fn keepings(&self) -> Vec<Keeping>;
    /// Appends each state after its length, which is 0 where there is no value.
    #[doc(hidden)]
    fn encode_each(&self, state: &Self::State, out: &mut Vec<u8>) -> Result<()>;
    /// Merges states of the aggregate that has `later` others after it.
    #[doc(hidden)]
    fn fold(&self, later: usize, states: States<'_>) -> Result<Encoded>;
    #[doc(hidden)]
    fn finish_folded(&self, columns: &[Folded]) -> Result<Self::Output>;
}

impl Sealed for () {}

impl<V, G> Columns<V, G> for () {
    type Output = ();
    type State = ();

    #[inline]
    fn add(&self, _: &mut (), _: &V, _: Arrival) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn merge(&self, _: &mut (), _: ()) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn finish(&self, _: &()) -> Result<()> {
        Ok(())
    }

    fn save(&self, _: &(), _: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    fn load(&self, _: &[SavedColumn<'_>]) -> Result<()> {
        Ok(())
    }

    fn sets_aside(&self) -> bool {
        false
    }

    #[inline]
    fn merge_needs_parts(&self) -> bool {
        false
    }

    fn set_aside(&self, _: &mut (), _: bool, _: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn heap(&self, _: &()) -> usize {
        0
    }

    fn restore_part(&self, _: &mut (), _: &[SavedColumn<'_>]) -> Result<()> {
        Ok(())
    }

    fn meanings(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    fn keepings(&self) -> Vec<Keeping> {
        Vec::new()
    }

    fn encode_each(&self, _: &(), _: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    fn fold(&self, _: usize, _: States<'_>) -> Result<Encoded> {
        unreachable!("the step has no such aggregate")
    }

    fn finish_folded(&self, _: &[Folded]) -> Result<()> {
        Ok(())
    }
}

/// The aggregates `Before`, and then the column `C` over what `F` takes from each value.
pub struct Named<Before, C, F, A> {
    /// The earlier aggregates of the step, which end in `()`.
    pub(super) before: Before,
    /// The name under which its state is saved.
    pub(super) name: String,
    pub(super) column: C,
    /// Takes the argument from a value.
    pub(super) argument: F,
    gives: PhantomData<fn() -> A>,
}

opaque_debug!(Named<Before, C, F, A>);

impl<Before, C, F, A> Named<Before, C, F, A> {
    pub(crate) fn new(before: Before, name: &str, column: C, argument: F) -> Self {
        Self { before, name: name.to_owned(), column, argument, gives: PhantomData }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    fn write(&self, state: &impl Data, out: &mut Vec<u8>) -> Result<()> {
        put_bytes(out, self.name.as_bytes());
        codec::encode(state, out)
    }

    fn read<S: Data>(&self, saved: &[SavedColumn<'_>]) -> Result<Option<S>> {
        let own = saved.iter().find(|column| column.name == self.name);
        let state = own.map(|column| codec::decode(column.state)).transpose();
        state.map_err(|error| failed(&self.name, error.into()))
    }
}

impl<Before, C: Column, F, A> Named<Before, C, F, A> {
    /// Merges two states of its own column.
    #[inline]
    pub(super) fn merge_own(
        &self,
        state: &mut Option<StateOf<C>>,
        other: Option<StateOf<C>>,
    ) -> Result<()> {
        match (state, other) {
            (Some(state), Some(other)) => {
                self.column.aggregator().merge(state, other).map_err(|e| failed(&self.name, e))?;
            }
            (state @ None, other) => *state = other,
            (_, None) => {}
        }
        Ok(())
    }
}

#[cold]
pub(super) fn failed(name: &str, error: BoxError) -> Error {
    Error::wrap(ErrorKind::Data, error).context(format_args!("aggregate `{name}`"))
}

#[cold]
fn no_value(name: &str) -> Error {
    let advice = "make its argument optional, as in `max(Some(x))`, so that it can be `None` there";
    let message =
        format!("aggregate `{name}` has no value for the groups already in state: {advice}");
    Error::new(ErrorKind::Query, message)
}

impl<Before, C, F, A> Sealed for Named<Before, C, F, A> {}

/// Whether a group is sure to have a value: only if it has a row, and each row has the argument.
type Present<G, A> = <G as Presence>::And<<A as Argument>::Presence>;

impl<V, G, Before, C, F, A> Columns<V, G> for Named<Before, C, F, A>
where
    G: Presence,
    Before: Columns<V, G, Output: Extend>,
    C: Column<Aggregator: Aggregator<Input = A::Value>>,
    F: Fn(&V) -> A + Send + Sync + 'static,
    A: Argument + 'static,
{
    type Output = <Before::Output as Extend>::With<C::Output<Present<G, A>>>;
    type State = (Before::State, Option<StateOf<C>>);

    #[inline]
    fn add(&self, (before, state): &mut Self::State, value: &V, at: Arrival) -> Result<()> {
        self.before.add(before, value, at)?;
        let Some(value) = (self.argument)(value).into_value() else { return Ok(()) };
        let aggregator = self.column.aggregator();
        let state = state.get_or_insert_with(|| aggregator.init());
        aggregator.add(state, value, at).map_err(|error| failed(&self.name, error))
    }

    #[inline]
    fn merge(&self, (before, state): &mut Self::State, other: Self::State) -> Result<()> {
        self.before.merge(before, other.0)?;
        self.merge_own(state, other.1)
    }

    #[inline]
    fn finish(&self, (before, state): &Self::State) -> Result<Self::Output> {
        let output = self.column.output(state.as_ref()).map_err(|e| failed(&self.name, e))?;
        Ok(self.before.finish(before)?.with(output.ok_or_else(|| no_value(&self.name))?))
    }

    fn save(&self, (before, state): &Self::State, out: &mut Vec<u8>) -> Result<()> {
        self.before.save(before, out)?;
        state.as_ref().map_or(Ok(()), |state| self.write(state, out))
    }

    fn load(&self, saved: &[SavedColumn<'_>]) -> Result<Self::State> {
        let state = self.read(saved)?;
        if state.is_none() && matches!(self.column.output::<Present<G, A>>(None), Ok(None)) {
            return Err(no_value(&self.name));
        }
        Ok((self.before.load(saved)?, state))
    }

    fn sets_aside(&self) -> bool {
        self.before.sets_aside() || self.column.aggregator().in_parts().is_some()
    }

    #[inline]
    fn merge_needs_parts(&self) -> bool {
        let in_parts = self.column.aggregator().in_parts();
        self.before.merge_needs_parts() || in_parts.is_some_and(|parts| parts.merge_needs_parts)
    }

    #[inline]
    fn heap(&self, (before, state): &Self::State) -> usize {
        self.before.heap(before)
            + state.as_ref().map_or(0, |own| self.column.aggregator().heap(own))
    }

    fn set_aside(
        &self,
        (before, state): &mut Self::State,
        keep: bool,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.before.set_aside(before, keep, out)?;
        let in_parts = self.column.aggregator().in_parts().zip(state.as_mut());
        let part = in_parts.and_then(|(in_parts, state)| (in_parts.set_aside)(state, keep));
        part.map_or(Ok(()), |part| self.write(&part, out))
    }

    fn restore_part(
        &self,
        (before, state): &mut Self::State,
        part: &[SavedColumn<'_>],
    ) -> Result<()> {
        let aggregator = self.column.aggregator();
        if let Some(in_parts) = aggregator.in_parts()
            && let Some(own) = self.read(part)?
        {
            (in_parts.restore)(state.get_or_insert_with(|| aggregator.init()), own);
        }
        self.before.restore_part(before, part)
    }

    fn meanings(&self) -> Vec<(String, String)> {
        let mut meanings = self.before.meanings();
        meanings.push((self.name.clone(), self.column.aggregator().name()));
        meanings
    }

    fn keepings(&self) -> Vec<Keeping> {
        [self.before.keepings(), vec![Keeping::of(self.column.aggregator())]].concat()
    }

    fn encode_each(&self, (before, state): &Self::State, out: &mut Vec<u8>) -> Result<()> {
        self.before.encode_each(before, out)?;
        // Values that are equal must be counted once, however they are spelt.
        let encode = match Keeping::of(self.column.aggregator()) {
            Keeping::Counted => codec::encode_key,
            _ => codec::encode_identity,
        };
        let encoded = Encoded::written(&mut |own| state.iter().try_for_each(|it| encode(it, own)));
        encoded.map(|encoded| put_bytes(out, &encoded))
    }

    fn fold(&self, later: usize, states: States<'_>) -> Result<Encoded> {
        match later.checked_sub(1) {
            Some(later) => self.before.fold(later, states),
            None => fold(self.column.aggregator(), states).map_err(|e| failed(&self.name, e)),
        }
    }

    fn finish_folded(&self, columns: &[Folded]) -> Result<Self::Output> {
        let (own, before) = columns.split_last().expect("each aggregate has been folded");
        let state = own.state.as_ref().map(Encoded::row).transpose()?;
        let output = match self.column.aggregator().of_distinct(own.distinct) {
            None => self.column.output(state.as_ref()).map_err(|e| failed(&self.name, e))?,
            Some(counted) => C::present(counted),
        };
        Ok(self.before.finish_folded(before)?.with(output.ok_or_else(|| no_value(&self.name))?))
    }
}

/// One aggregate of what [`Columns::save`] wrote.
#[derive(Debug)]
pub struct SavedColumn<'a> {
    pub(crate) name: &'a str,
    pub(crate) state: &'a [u8],
}

/// Splits what [`Columns::save`] wrote.
pub(crate) fn split_saved(bytes: &[u8]) -> Result<Vec<SavedColumn<'_>>> {
    let (mut input, mut saved) = (Cursor::new(bytes), Vec::new());
    while !input.rest().is_empty() {
        let (name, state) = (input.str()?, input.rest());
        codec::decode_from::<serde::de::IgnoredAny>(&mut input)?;
        saved.push(SavedColumn { name, state: &state[..state.len() - input.rest().len()] });
    }
    Ok(saved)
}

/// A tuple that can be made one longer.
#[diagnostic::on_unimplemented(message = "one step can have at most 32 aggregates")]
pub trait Extend {
    /// The longer tuple.
    type With<T>;
    /// Appends `last`.
    fn with<T>(self, last: T) -> Self::With<T>;
}

macro_rules! tuple {
    ($($name:ident)*) => {
        impl<$($name),*> Extend for ($($name,)*) {
            type With<Last> = ($($name,)* Last,);

            #[inline]
            #[allow(non_snake_case)]
            fn with<Last>(self, last: Last) -> Self::With<Last> {
                let ($($name,)*) = self;
                ($($name,)* last,)
            }
        }
    };
}

tuple!();
for_tuples!(tuple: A B C D E F G H I J K L M N O P Q R S T U V W X Y Z A1 B1 C1 D1 E1);
