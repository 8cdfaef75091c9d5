lockstep_component(format lockstep_base deps::json)
