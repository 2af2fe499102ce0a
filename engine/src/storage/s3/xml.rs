//! The text of the plain elements in a server's answer. There `<` only ever starts a tag.

/// The text of the first element called `name`, as it is written.
pub(super) fn text<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// Gives the text of each element called `name`, and leaves a dash in its place.
pub(super) fn take_texts(xml: &mut String, name: &str) -> Vec<String> {
    let tag = format!("<{name}>");
    let mut pieces = xml.split(&tag);
    let (mut left, mut texts) = (pieces.next().unwrap_or_default().to_owned(), Vec::new());
    for piece in pieces {
        let (text, rest) = piece.split_at(piece.find('<').unwrap_or(piece.len()));
        texts.push(unescape(text));
        left.extend([&tag, "-", rest]);
    }
    *xml = left;
    texts
}

fn unescape(text: &str) -> String {
    let mut pieces = text.split('&');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (reference, rest) = piece.split_once(';').unwrap_or(("", piece));
        plain.push(character(reference).unwrap_or(char::REPLACEMENT_CHARACTER));
        plain.push_str(rest);
    }
    plain
}

fn character(reference: &str) -> Option<char> {
    match reference {
        "amp" => Some('&'),
        "lt" => Some('<'),
        "gt" => Some('>'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        _ => char::from_u32(match reference.strip_prefix("#x") {
            Some(hex) => u32::from_str_radix(hex, 16).ok()?,
            None => reference.strip_prefix('#')?.parse().ok()?,
        }),
    }
}
