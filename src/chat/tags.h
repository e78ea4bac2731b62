/* How models mark their reasoning and their tool calls. */
#pragma once

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"
#define CALL_OPEN "<tool_call>"
#define CALL_CLOSE "</tool_call>"
#define CALL_LIST_OPEN "<|tool_call|>"
#define FUNCTION_OPEN "<function="
#define FUNCTION_CLOSE "</function>"
#define PARAMETER_OPEN "<parameter="
#define PARAMETER_CLOSE "</parameter>"

enum call_form {
    CALLS_JSON, /* <tool_call>\n{"name": NAME, "arguments": {...}}\n</tool_call> */
    CALLS_XML,  /* <tool_call>\n<function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n</function>\n</tool_call> */
    CALLS_LIST, /* <|tool_call|>[{"name": NAME, "arguments": {...}}, ...] */
};
