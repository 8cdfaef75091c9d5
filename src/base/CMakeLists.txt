lockstep_component(base fmt::fmt Threads::Threads)
