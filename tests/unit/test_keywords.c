/* The keywords that need a memory of the text, or a schema that must fail, and what is left of them for a lenient tool.
 */
#include "schema_examples.h"

static void what_constrains_nothing_is_ignored(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'string', 'id': 'a', 'javaType': 1, 'self': {'not': 1}, 'format': 'path', 'enum': null}", {"'a b'"}},
        {"{'type': 'integer', 'pattern': '(', 'uniqueItems': 'yes', 'format': 'date', 'required': 1}", {"1", "`'"}},
        {"{'type': 'null', 'then': false, 'definitions': {'a': {'$ref': 'elsewhere'}}}", {"null"}},
        {"{'$schema': 'http://json-schema.org/draft-07/schema#', 'type': 'integer', 'nullable': true, 'extends': "
         "false}",
         {"1", "`null"}},
        {"{'items': {'type': 'object', 'properties': {}}}", {"[{'a':1}]"}},
    };
    CHECK(examples);
}

static void fractional_multiples(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'number', 'multipleOf': 0.01}",
         {"19.99", "0.07", "-4.35", "3", "1.10", "1.500", "999999.99", "0.01`1", "1`e2"}},
        {"{'type': 'number', 'multipleOf': 0.25, 'exclusiveMinimum': 0, 'maximum': 1}",
         {"0.75", "1.0", "0.`1", "0.2`"}},
        {"{'type': 'integer', 'multipleOf': 1.5, 'maximum': 9, 'minimum': 0}", {"3", "`1", "3`."}},
        {"{'allOf': [{'multipleOf': 0.2}, {'multipleOf': 0.3}], 'type': 'number'}", {"0.6", "0.`2", "0.`3"}},
        {"{'enum': [0.07, 0.075], 'multipleOf': 0.01}", {"0.07", "0.07`5"}},
    };
    CHECK(examples);
}

static void formats(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'format': 'uuid4'}",
         {"'123e4567-e89b-42d3-a456-426614174000'", "'123e4567-e89b-`1", "'123e4567-e89b-42d3-`c"}},
        {"{'format': 'base64'}", {"''", "'aGk='", "'aGVsbG8h'", "'aGk`'"}},
        {"{'format': 'uri-reference'}", {"''", "'../a/b?c#d'", "'/a'", "'//a.org/b'", "'https://a.org'", "'a` "}},
        {"{'format': 'uri-template'}", {"'/a/{id}{?q,n}'", "'{a`'"}},
        {"{'format': 'json-pointer'}", {"'/a~1b/0'", "'`a", "'/~`2"}},
        {"{'format': 'regex'}", {"'^([a-z0-9_-]+|\\\\d{2,4})\\\\.c$'", "'(a`'", "'`*"}},
        {"{'type': 'string', 'oneOf': [{'format': 'ipv6'}, {'format': 'host-name'}]}", {"'a.org'", "'`:"}},
        {"{'pattern': '^\\\\s$'}", {"' '", "'\\u`f"}},
        {"{'format': 'ipvanyinterface'}", {"'10.0.0.1/8'", "'::1/128'", "'10.0.0.1/3`3"}},
    };
    CHECK(examples);
}

static void unique_items(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'array', 'uniqueItems': true}",
         {"['a','ab','','b']", "['a','a`'", "['é', '\\u00e9`'", "['😀','\\ud83d\\ude00`'", "[1,10,1.5,'1',true]",
          "[1,1.0`]", "[100,1e2`,", "[null,`n", "[[1],[1,2],[ 1`]", "[{'a':1,'b':2},{'b':2,'a':1`}",
          "[{'a':1},{'a':1,'b':2},{}]", "[9007199254740992,9007199254740993]", "[0.1,0.10000000000000001`]"}},
        {"{'type': 'array', 'uniqueItems': true, 'items': {'enum': ['red', 'rose', 'red wine']}}",
         {"['red','red wine','rose']", "['rose','r`o", "['red','red wine','r`e", "['red','rose','red wine'`,"}},
        {"{'type': 'array', 'uniqueItems': true, 'minItems': 3, 'items': {'type': 'integer', 'minimum': 9, 'maximum': "
         "11}}",
         {"[10,9,11]", "[10,11,`1", "[9,10`]"}},
        {"{'type': 'array', 'uniqueItems': true, 'minItems': 2, 'items': {'type': 'object', 'required': ['on', 'kind'],"
         " 'properties': {'on': {'type': 'boolean'}, 'kind': {'type': 'string', 'pattern': "
         "'^abcdefghijklmnopqrst$'}}}}",
         {"[{'on':false,'kind':'abcdefghijklmnopqrst'},{'on':true,'kind':'abcdefghijklmnopqrst'}]",
          "[{'on':true,'kind':'abcdefghijklmnopqrst'},{'on':`t"}},
        {"{'type': 'array', 'uniqueItems': true, 'items': {'type': 'array', 'uniqueItems': true, 'items': {'enum': [1, "
         "2]}}}",
         {"[[1,2],[2,1],[1],[]]", "[[1,2],[1`,", "[[1],[1,2],[`1"}},
        {"{'anyOf': [{'uniqueItems': true}, {'maxItems': 2}], 'type': 'array'}", {"[1,1]", "[1,2,3]", "[1,1`,"}},
    };
    CHECK(examples);

    /* Trying the fixed members in every order would use up the search before it got to `true`. */
    const struct example unordered = {
        "{'properties': {'list': {'uniqueItems': true, 'minItems': 2, 'items': {'type': 'object', 'properties':"
        " {'a': {'type': 'boolean'}}, 'required': ['a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i'], 'maxProperties': 9,"
        " 'additionalProperties': {'const': 1}}}}}",
        {"{'list':[{'a':false,'b':1,'c':1,'d':1,'e':1,'f':1,'g':1,'h':1,'i':1},"
         "{'i':1,'h':1,'g':1,'f':1,'e':1,'d':1,'c':1,'b':1,'a':true}]}"}};
    check_examples(&unordered, 1, SCHEMA_JSON_ARGUMENTS, NULL);
}

static void contained_items(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'array', 'contains': {'const': 1}, 'maxItems': 2}", {"[1]", "[2,1]", "[1,1]", "[2`]", "[2,`2"}},
        {"{'type': 'array', 'items': {'enum': [1, 2]}, 'contains': {'const': 1}, 'minContains': 0, 'maxContains': 1}",
         {"[]", "[2,1,2]", "[1,`1"}},
        {"{'allOf': [{'prefixItems': [{}]}], 'type': 'array', 'unevaluatedItems': false}", {"[1]", "[1`,"}},
        {"{'enum': [[1], [1, 1], [1, 2]], 'minItems': 2, 'uniqueItems': true}", {"[1, 2]", "[1`]", "[1, `1"}},
    };
    CHECK(examples);
}

static void members(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'object'}", {"{'a':{'a':1},'ab':2}", "{'a':1,'a`'", "{'a':1,'\\u0061`'"}},
        {"{'type': 'object', 'properties': {'xa': {'minimum': 5}}, 'additionalProperties': false,"
         " 'patternProperties': {'^x': {'type': 'integer'}, 'y$': {'maximum': 3}}}",
         {"{'xa':5,'xb':9,'xy':3,'ay':'s'}", "{'xa':`'", "{'xa':4`}", "{'xy':`4", "{'a`'"}},
        {"{'type': 'object', 'patternProperties': {'^\\\\d+$': {'const': 1}}, 'additionalProperties': {'const': 2}}",
         {"{'12':1,'é':2}", "{'12':`2", "{'1\\n`'", "{'٣`'"}},
        {"{'type': 'object', 'properties': {'a': {}, 'b': {}, 'c': {}}, 'minProperties': 2}",
         {"{'a':1,'c':1}", "{'b':1,'c':1}", "{'`c", "{'a':1`}"}},
        {"{'type': 'object', 'properties': {'a': {}, 'b': {}, 'c': {}}, 'required': ['c'], 'maxProperties': 2}",
         {"{'b':1,'c':1}", "{'a':1,'`b"}},
        {"{'type': 'object', 'properties': {'a': {}}, 'minProperties': 2}", {"{'a':1,'b':1}", "{'a':1`}"}},
        {"{'type': 'object', 'propertyNames': {'enum': ['x', 'y']}, 'minProperties': 2}",
         {"{'y':1,'x':1}", "{'x':1,'`x", "{'x':1,'y':1`,"}},
        {"{'type': 'object', 'properties': {'a': {}, 'bb': {}}, 'propertyNames': {'maxLength': 1}}",
         {"{'a':1}", "{'`b"}},
        {"{'allOf': [{'properties': {'a': {}}}], 'type': 'object', 'unevaluatedProperties': {'const': 1}}",
         {"{'a':2,'b':1}", "{'b':`2"}},
    };
    CHECK(examples);
}

static void dependencies(void **state)
{
    (void)state;
    const char *schema = "{'type': 'object', 'properties': {'a': {}, 'b': {}, 'c': {}, 'd': {}, 'e': false},"
                         " 'dependentRequired': {'b': ['c'], 'c': ['a'], 'd': ['e']}}";
    const struct example examples[] = {
        {schema, {"{}", "{'a':1}", "{'a':1,'b':1,'c':1}", "{'`b", "{'a':1,'b':1`}", "{'`d"}},
        {"{'type': 'object', 'dependencies': {'a': ['b']}, 'maxProperties': 2}",
         {"{'a':1,'b':1}", "{'b':1,'c':1}", "{'a':1`}", "{'c':1,'a`'"}},
        {"{'properties': {'a': {}, 'b': {}}, 'dependencies': {'b': {'properties': {'a': {'const': 1}}}}}",
         {"{'a':2}", "{'a':1,'b':1}", "{'a':2`,", "3"}},
    };
    CHECK(examples);
    const struct example unordered = {schema, {"{'b':1,'a':1,'c':1}", "{'b':1,'c':1`}"}};
    check_examples(&unordered, 1, SCHEMA_JSON_ARGUMENTS, NULL);
}

static void many_dependencies_do_not_multiply(void **state)
{
    (void)state;
    struct buffer schema = {0};
    buffer_append_text(&schema, "{'type': 'object', 'dependentRequired': {'a': []");
    for (int i = 0; i < 20; i++)
        buffer_printf(&schema, ", 'a%d': ['b%d']", i, i);
    buffer_append_text(&schema, "}}");
    const struct example examples[] = {{schema.data, {"{'b3':1,'a3':1,'b19':1}", "{'a19':1`}"}}};
    CHECK(examples);
    buffer_free(&schema);
}

static void schemas_that_must_fail(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'not': {'type': ['string', 'null']}}", {"1", "true", "[]", "`'", "`n"}},
        {"{'not': {'enum': ['a', 0, false, []]}}", {"'ab'", "0.5", "true", "[1]", "'a`'", "0`", "0.0`", "`f", "[`]"}},
        {"{'type': 'string', 'not': {'pattern': '^(?!a)(?=.*b)'}}", {"'ab'", "'c'", "'c`b"}},
        {"{'type': 'integer', 'not': {'minimum': 3, 'multipleOf': 2}}", {"2", "5", "4`"}},
        {"{'oneOf': [{'type': 'integer'}, {'type': 'number'}]}", {"1.5", "1`", "1.0`"}},
        {"{'type': 'string', 'oneOf': [{'format': 'date'}, {'format': 'email'}, {'maxLength': 0}]}",
         {"'2024-01-31'", "'a@b.c'", "''"}},
        {"{'type': 'object', 'properties': {'a': {}, 'b': {}}, 'oneOf': [{'required': ['a']}, {'required': ['b']}]}",
         {"{'a':1}", "{'b':1}", "{`}", "{'a':1`,"}},
        {"{'type': 'array', 'oneOf': [{'items': {'type': 'string'}}, {'items': {'type': 'null'}}]}",
         {"['a','b']", "[null]", "[`]", "['a',`n"}},
        {"{'type': 'object', 'oneOf': [{'additionalProperties': {'const': 1}}, {'additionalProperties': {'const': "
         "2}}]}",
         {"{'a':1,'b':1}", "{'a':2}", "{`}"}},
        {"{'type': 'object', 'not': {'required': ['a', 'b']}}", {"{'a':1}", "{'b':1,'c':1}", "{'a':1,'b`'"}},
        {"{'type': 'object', 'properties': {'k': {'type': 'string'}, 'n': {}}, 'required': ['k'],"
         " 'if': {'properties': {'k': {'const': 'a'}}}, 'then': {'required': ['n']}, 'else': {'not': {'required': "
         "['n']}}}",
         {"{'k':'a','n':1}", "{'k':'ab'}", "{'k':'a'`}", "{'k':'b'`,"}},
    };
    CHECK(examples);
}

static void older_drafts_and_ids(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'properties': {'a': {'type': 'any', 'disallow': 'string', 'required': true}, 'b': {'divisibleBy': 0.5}},"
         " 'extends': {'type': 'object'}, 'dependencies': {'a': 'b'}}",
         {"{'a':1,'b':1.5}", "`1", "{`}", "{'a':`'", "{'a':1`}", "{'a':1,'b':1.`2"}},
        {"{'$ref': '#one', '$defs': {'a': {'$anchor': 'one', 'const': 1}}}", {"1", "`2"}},
        {"{'$id': 'https://a.example/x/top', 'prefixItems': [{'$ref': 'part'}, {'$ref': "
         "'https://a.example/x/top#/$defs/n'}],"
         " '$defs': {'n': {'const': 1}, 'p': {'$id': '/x/part', '$ref': '#/$defs/n', '$defs': {'n': {'const': 2}}}}}",
         {"[2,1]", "[`1"}},
    };
    CHECK(examples);
}

static void parameters_in_tags(void **state)
{
    (void)state;
    const struct example example = {
        "{'patternProperties': {'^x[ab]$': {'type': 'array', 'uniqueItems': true}}, 'additionalProperties': false,"
        " 'minProperties': 1}",
        {"<parameter=xa>\n[1,2]\n</parameter>\n<parameter=xb>\n[1]\n</parameter>\n", "`", "<parameter=xa>\n[1,1`]",
         "<parameter=xa>\n[]\n</parameter>\n<parameter=x`a"}};
    check_examples(&example, 1, SCHEMA_XML_ARGUMENTS, NULL);
}

/* Each has a keyword that is refused by name, and texts that are valid and must stay writable without it. */
static void leaving_out_only_widens(void **state)
{
    (void)state;
    static const struct {
        const char *keyword;
        struct example example;
    } cases[] = {
        {"'patternProperties' at # has a word boundary",
         {"{'patternProperties': {'\\\\bx': {}}, 'additionalProperties': false}", {"{'x':1}"}}},
        {"'pattern' at #/properties/a/not", {"{'properties': {'a': {'not': {'pattern': '\\\\bx'}}}}", {"{'a':'y'}"}}},
        {"'pattern' at #/properties/a/oneOf/1",
         {"{'properties': {'a': {'oneOf': [{'maxLength': 1}, {'pattern': '\\\\bx'}]}}}", {"{'a':'y'}", "{'a':'xx'}"}}},
        {"'$ref' at #/if", {"{'if': {'$ref': 'elsewhere'}, 'then': {'required': ['a']}}", {"{}", "{'a':1}"}}},
        {"'$ref' at #/allOf/0", {"{'properties': {'a': {}}, 'allOf': [{'$ref': 'elsewhere'}]}", {"{'a':1,'b':1}"}}},
        {"'$ref' at #/allOf/0", {"{'allOf': [{'$ref': 'elsewhere'}], 'unevaluatedProperties': false}", {"{'b':1}"}}},
        {"'pattern' at #/properties/a/not",
         {"{'properties': {'a': {'enum': ['y'], 'not': {'pattern': '\\\\bx'}}}}", {"{'a':'y'}", "{'a':'`z"}}},
        {"'uniqueItems' at #/properties/a/not",
         {"{'properties': {'a': {'type': 'array', 'not': {'uniqueItems': true}}}}", {"{'a':[1,1]}"}}},
        {"'uniqueItems' at #/properties/a needs more",
         {"{'properties': {'a': {'uniqueItems': true, 'minItems': 2000}}}", {"{'a':[1,2,`]"}}},
        {"'prefixItems' at #/properties/a",
         {"{'properties': {'a': {'prefixItems': [1], 'items': false}}}", {"{'a':[1]}"}}},
        {"'contains' at #/properties/a/allOf/0",
         {"{'properties': {'a': {'contains': {'const': 1}, 'allOf': [{'contains': {'const': 2}}]}}}", {"{'a':[2,1]}"}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_refusal(cases[i].example.schema, cases[i].keyword);
        check_examples(&cases[i].example, 1, SCHEMA_JSON_ARGUMENTS, "lenient");
    }
}

static void too_many_cases_are_named(void **state)
{
    (void)state;
    struct buffer schema = {0};
    buffer_append_text(&schema, "{'type': 'object', 'allOf': [{}");
    for (int i = 0; i < 10; i++)
        buffer_printf(&schema, ", {'if': {'required': ['a%d']}, 'then': {'required': ['b%d']}}", i, i);
    buffer_append_text(&schema, "]}");
    check_refusal(schema.data, "'if' at #/allOf/1 leaves too many cases");
    check_examples(&(struct example){schema.data, {"{}", "{'a9':1,'b9':1}"}}, 1, SCHEMA_JSON_ARGUMENTS, "lenient");
    buffer_free(&schema);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_constrains_nothing_is_ignored),
        cmocka_unit_test(fractional_multiples),
        cmocka_unit_test(formats),
        cmocka_unit_test(unique_items),
        cmocka_unit_test(contained_items),
        cmocka_unit_test(members),
        cmocka_unit_test(dependencies),
        cmocka_unit_test(many_dependencies_do_not_multiply),
        cmocka_unit_test(schemas_that_must_fail),
        cmocka_unit_test(older_drafts_and_ids),
        cmocka_unit_test(parameters_in_tags),
        cmocka_unit_test(leaving_out_only_widens),
        cmocka_unit_test(too_many_cases_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
