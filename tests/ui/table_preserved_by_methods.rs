mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>, users: Table<User>) -> Started {
    clicks
        .group_by(|c| c.user.clone())
        .join(penstock::join::Full, users.group_by(|u| u.name.clone()))
        .select(|click, user| (click, user))
        .write_stream()
        .sink(Console::new())
        .start()
}

fn main() {}
