lockstep_component(constraint lockstep_text lockstep_sampling deps::json)
