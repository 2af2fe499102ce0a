//! How much memory a value has allocated. No type says so, and the allocator is the program's own.
//!
//! Serde shows enough for a close estimate: the size of each field, the length of each string and
//! the items of each container. A field that holds more than fits in it must be a box. What serde
//! does not show is spare capacity, which is taken to be that of a container that has only grown.

use std::any::{TypeId, type_name};
use std::fmt::Error;
use std::mem::needs_drop;

use serde::ser::{self, Serialize, Serializer};

use crate::record::{SHORT_TEXT, Text};

/// What an allocation of this many bytes takes, with a common allocator's header and rounding.
#[inline]
pub(crate) fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}

/// What a list has allocated, without what its items have.
#[inline]
pub(crate) fn room_of<T>(list: &Vec<T>) -> usize {
    allocation(list.capacity() * size_of::<T>())
}

/// About how many bytes `value` has allocated.
#[inline]
pub(crate) fn heap_of<T: Serialize>(value: &T) -> usize {
    // A value that cannot be serialized fails when it is saved.
    if const { needs_drop::<T>() } { field(value).map_or(0, |weight| weight.heap) } else { 0 }
}

/// The bytes of a value.
#[derive(Clone, Copy, Default)]
struct Weight {
    /// Those that lie where the value does.
    inline: usize,
    heap: usize,
}

type Weighed = Result<Weight, Error>;

#[inline]
fn plain(inline: usize) -> Weighed {
    Ok(Weight { inline, heap: 0 })
}

/// Weighs a value whose own type is known. A container shows only references to its items.
#[inline]
fn field<T: Serialize + ?Sized>(value: &T) -> Weighed {
    let inline = size_of_val(value);
    if !needs_drop::<T>() {
        let may_be_reference = inline == size_of::<&()>();
        return if may_be_reference { value.serialize(Scale) } else { plain(inline) };
    }
    let content = value.serialize(Scale)?;
    if typeid::of::<T>() == TypeId::of::<Text>() && content.heap <= allocation(SHORT_TEXT) {
        return plain(inline);
    }
    let boxed = if content.inline > inline { allocation(content.inline) } else { 0 };
    Ok(Weight { inline, heap: content.heap + boxed })
}

/// How a container lays out its items.
#[derive(Clone, Copy)]
enum Layout {
    List,
    Hashed,
    Tree,
}

impl Layout {
    /// The layout of the container that `I` refers to, if it is a set or map of the standard library.
    #[inline]
    fn of<I>() -> Option<Self> {
        match type_name::<I>() {
            name if name.starts_with("&alloc::collections::btree") => Some(Self::Tree),
            name if name.starts_with("&std::collections::hash") => Some(Self::Hashed),
            _ => None,
        }
    }

    fn heap(self, items: usize, size: usize) -> usize {
        /// A node of a B-tree has room for this many items, and mostly holds just over half.
        const NODE: usize = 11;
        match self {
            _ if items == 0 => 0,
            Self::List => allocation(items.next_power_of_two().max(4) * size),
            Self::Hashed => {
                allocation((items + items.div_ceil(7)).next_power_of_two().max(4) * (size + 1) + 16)
            }
            Self::Tree => {
                let nodes = if items <= NODE { 1 } else { items.div_ceil(NODE / 2 + 1) };
                nodes * allocation(NODE * size + 16)
            }
        }
    }
}

/// Adds up the items of a container.
struct Container {
    layout: Layout,
    items: usize,
    /// The size of the widest key, which every item has room for.
    key: usize,
    /// The same for values, or for items that have no key.
    value: usize,
    heap: usize,
}

impl Container {
    #[inline]
    fn new(layout: Layout) -> Self {
        Self { layout, items: 0, key: 0, value: 1, heap: 0 }
    }

    #[inline]
    fn total(self) -> Weighed {
        let own = self.layout.heap(self.items, self.key + self.value);
        Ok(Weight { inline: size_of::<Vec<()>>(), heap: self.heap + own })
    }
}

impl ser::SerializeSeq for Container {
    type Ok = Weight;
    type Error = Error;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
        let Weight { inline, heap } = item.serialize(Scale)?;
        (self.items, self.value, self.heap) =
            (self.items + 1, self.value.max(inline), self.heap + heap);
        Ok(())
    }

    #[inline]
    fn end(self) -> Weighed {
        self.total()
    }
}

impl ser::SerializeMap for Container {
    type Ok = Weight;
    type Error = Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        let Weight { inline, heap } = key.serialize(Scale)?;
        (self.key, self.heap) = (self.key.max(inline), self.heap + heap);
        Ok(())
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        ser::SerializeSeq::serialize_element(self, value)
    }

    #[inline]
    fn end(self) -> Weighed {
        self.total()
    }
}

/// The weight of a struct or a tuple is the sum of its fields'.
macro_rules! fields {
    ($($trait:ident: $method:ident($($name:ty)?);)*) => {$(
        impl ser::$trait for Weight {
            type Ok = Weight;
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result<(), Error> {
                let Weight { inline, heap } = field(value)?;
                (self.inline, self.heap) = (self.inline + inline, self.heap + heap);
                Ok(())
            }

            #[inline]
            fn end(self) -> Weighed {
                Ok(self)
            }
        }
    )*};
}

fields! {
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStruct: serialize_field(Name);
    SerializeStructVariant: serialize_field(Name);
}

type Name = &'static str;

/// The serializer that weighs.
struct Scale;

/// Methods whose answer does not depend on their arguments.
macro_rules! fixed {
    ($($method:ident($($argument:ty),*) => $answer:expr;)*) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Weighed {
            plain($answer)
        }
    )*};
}

impl Serializer for Scale {
    type Ok = Weight;
    type Error = Error;
    type SerializeSeq = Container;
    type SerializeMap = Container;
    type SerializeTuple = Weight;
    type SerializeTupleStruct = Weight;
    type SerializeTupleVariant = Weight;
    type SerializeStruct = Weight;
    type SerializeStructVariant = Weight;

    fixed! {
        serialize_bool(bool) => 1;
        serialize_i8(i8) => 1;
        serialize_i16(i16) => 2;
        serialize_i32(i32) => 4;
        serialize_i64(i64) => 8;
        serialize_i128(i128) => 16;
        serialize_u8(u8) => 1;
        serialize_u16(u16) => 2;
        serialize_u32(u32) => 4;
        serialize_u64(u64) => 8;
        serialize_u128(u128) => 16;
        serialize_f32(f32) => 4;
        serialize_f64(f64) => 8;
        serialize_char(char) => 4;
        serialize_none() => 0;
        serialize_unit() => 0;
        serialize_unit_struct(Name) => 0;
        serialize_unit_variant(Name, u32, Name) => 1;
        serialize_tuple(usize) => 0;
        serialize_tuple_struct(Name, usize) => 0;
        serialize_tuple_variant(Name, u32, Name, usize) => 0;
        serialize_struct(Name, usize) => 0;
        serialize_struct_variant(Name, u32, Name, usize) => 0;
    }

    /// Times and the like then show their numbers, which is closer to how they are held.
    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Weighed {
        self.serialize_bytes(text.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> Weighed {
        Ok(Weight { inline: size_of::<String>(), heap: allocation(bytes.len()) })
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Weighed {
        field(value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Weighed {
        field(value)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Weighed {
        field(value)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Container, Error> {
        Ok(Container::new(Layout::List))
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Container, Error> {
        Ok(Container::new(Layout::Hashed))
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Weighed {
        let mut all = Container::new(Layout::of::<I>().unwrap_or(Layout::List));
        for item in items {
            ser::SerializeSeq::serialize_element(&mut all, &item)?;
        }
        all.total()
    }

    #[inline]
    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Weighed {
        let mut all = Container::new(Layout::of::<I>().unwrap_or(Layout::Hashed));
        for (key, value) in entries {
            ser::SerializeMap::serialize_entry(&mut all, &key, &value)?;
        }
        all.total()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashMap, HashSet};

    use super::*;

    #[derive(Clone, serde::Serialize)]
    struct Visit {
        page: String,
        kind: Text,
        referrer: Option<Box<(u64, u64, u64)>>,
    }

    #[test]
    fn values_weigh_about_what_they_have_allocated() {
        let visit =
            Visit { page: "x".repeat(100), kind: "view".into(), referrer: Some(Box::default()) };
        assert_eq!((heap_of(&7_u64), heap_of(&String::new()), heap_of(&visit)), (0, 0, 112 + 32));
        assert_eq!(heap_of(&Text::from("x".repeat(100))), 112);
        assert_eq!(heap_of(&vec![0_u64; 1024]), allocation(8192));
        assert_eq!(heap_of(&vec![visit; 8]), allocation(8 * size_of::<Visit>()) + 8 * 144);
        // A tree of one entry has a whole node.
        assert_eq!(heap_of(&BTreeMap::from([(1_u64, 1_u64)])), allocation(11 * 16 + 16));
        for count in [1, 50, 1000_u64] {
            let map = HashMap::<_, _>::from_iter((0..count).map(|n| (n, n)));
            let set = HashSet::<_>::from_iter(0..count);
            for (weight, least) in
                [(heap_of(&map), map.capacity() * 17), (heap_of(&set), set.capacity() * 9)]
            {
                assert!((least..least * 5 / 4 + 64).contains(&weight), "{weight} for {least}");
            }
        }
    }
}
