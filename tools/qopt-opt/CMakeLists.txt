add_qopt_tool(qopt-opt qopt-opt.cpp LINK_LIBS QOptRegistration)
