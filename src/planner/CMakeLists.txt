lockstep_component(planner lockstep_engine deps::pcre2)
