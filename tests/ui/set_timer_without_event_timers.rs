mod fixtures;
use fixtures::*;

struct Reminder;

impl Process for Reminder {
    type Key = String;
    type In = Click;
    type State = ();
    type Out = String;
    type Timers = NoTimers;

    fn on_row(&self, click: Click, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.set_timer(click.at + mins(1));
        Ok(())
    }
}

fn main() {}
