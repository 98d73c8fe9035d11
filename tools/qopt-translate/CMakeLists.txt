add_qopt_tool(qopt-translate qopt-translate.cpp LINK_LIBS QOptONNX QOptTFLite)
