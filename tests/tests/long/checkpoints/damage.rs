//! A damaged checkpoint gives the right result, or an error that names the file.

use std::path::{Path, PathBuf};

use penstock::ErrorKind;
use penstock::prelude::*;

fn count(words: &MemoryStream<String>, checkpoint: &Path) -> penstock::Result<Vec<(String, i64)>> {
    let (session, counts) = (Session::builder().workers(2).build()?, MemorySink::new());
    let query = stream_query! {
        from word in session.read_stream().source(words.clone()).load::<String>()?;
        group by word;
        aggregate n = count();
        order by word;
        select (word, n);
        into counts.clone();
        mode Complete;
        trigger available_now();
        checkpoint checkpoint;
    };
    query.start()?.await_termination().map(|()| counts.rows())
}

fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files(&path)
            } else {
                vec![(path.clone(), std::fs::read(path).unwrap())]
            }
        })
        .collect()
}

#[test]
fn each_file_truncated_flipped_or_deleted_is_named_or_harmless() {
    let (original, words) = (tempfile::tempdir().unwrap(), MemoryStream::new());
    for batch in [["a", "b"], ["b", "c"]] {
        words.add(batch.map(String::from));
        count(&words, original.path()).unwrap();
    }
    words.add(["a".to_owned()]);
    let (files, mut refused) = (files(original.path()), 0);
    for (path, bytes) in &files {
        let flipped = |at: usize| {
            Some(bytes.iter().enumerate().map(|(n, byte)| byte ^ u8::from(n == at)).collect())
        };
        let damages = [
            None,
            Some(Vec::new()),
            Some(bytes[..bytes.len() - 1].to_vec()),
            flipped(0),
            flipped(9),
            flipped(bytes.len() - 1),
        ];
        for damaged in damages {
            let copy = tempfile::tempdir().unwrap();
            let moved = |path: &Path| copy.path().join(path.strip_prefix(original.path()).unwrap());
            for (other, bytes) in &files {
                std::fs::create_dir_all(moved(other).parent().unwrap()).unwrap();
                if let Some(bytes) = if other == path { damaged.as_ref() } else { Some(bytes) } {
                    std::fs::write(moved(other), bytes).unwrap();
                }
            }
            match count(&words, copy.path()) {
                Ok(counts) => assert_eq!(
                    counts,
                    [("a".into(), 2), ("b".into(), 2), ("c".into(), 1)],
                    "{path:?}"
                ),
                Err(error) => {
                    // The number of a commit that is gone is not known.
                    let named = if damaged.is_none() && path.parent().unwrap().ends_with("commits")
                    {
                        moved(path).with_file_name("N")
                    } else {
                        moved(path)
                    };
                    assert!(
                        error.to_string().contains(named.to_str().unwrap()),
                        "{path:?}: {error}"
                    );
                    assert_eq!(error.kind(), ErrorKind::Corrupt);
                    refused += 1;
                }
            }
        }
    }
    // The commit and two state files in six ways each, and the metadata in all but deletion.
    assert_eq!(refused, 23);
}

#[test]
fn a_live_checkpoint_is_refused_with_its_holder() {
    let (folder, words, session) =
        (tempfile::tempdir().unwrap(), MemoryStream::<String>::new(), Session::new().unwrap());
    let rows = session.read_stream().source(words.clone()).load::<String>().unwrap();
    let holder = rows.write_stream().format("noop").checkpoint_location(&folder).start().unwrap();
    let error = count(&words, folder.path()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fenced);
    assert!(
        error.to_string().contains(&format!(
            "process {}, run {}",
            std::process::id(),
            holder.run_id()
        )),
        "{error}"
    );
    holder.stop().unwrap();
    count(&words, folder.path()).unwrap();
}

#[test]
fn old_commits_and_state_files_are_collected() {
    let (folder, words) = (tempfile::tempdir().unwrap(), MemoryStream::new());
    for batch in 0..30 {
        words.add([format!("word {}", batch % 7)]);
        count(&words, folder.path()).unwrap();
    }
    assert!(
        files(folder.path()).len() <= 12,
        "{:?}",
        files(folder.path()).iter().map(|file| &file.0).collect::<Vec<_>>()
    );
    words.add(["word 0".to_owned()]);
    assert_eq!(
        count(&words, folder.path()).unwrap().iter().map(|count| count.1).collect::<Vec<_>>(),
        [6, 5, 4, 4, 4, 4, 4]
    );
}
