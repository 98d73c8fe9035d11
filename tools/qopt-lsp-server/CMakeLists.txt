add_qopt_tool(qopt-lsp-server qopt-lsp-server.cpp LINK_LIBS QOptRegistration)
