mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>, users: Table<User>) -> Started {
    clicks
        .group_by(|c| c.bytes)
        .join(penstock::join::Inner, users.group_by(|u| u.quota))
        .select(|click, user| (click.url, user.country))
        .write_stream()
        .sink(Console::new())
        .start()
}

fn main() {}
